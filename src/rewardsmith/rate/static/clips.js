// A form stays shut until its clips have loaded. A clip that fails shows the way on.
for (const item of document.querySelectorAll(".item")) {
  const videos = [...item.querySelectorAll("video")];
  const update = () => {
    const failed = videos.some((video) => video.error);
    item.querySelector(".failed").hidden = !failed;
    const answers = item.querySelector(".answers");
    if (answers) answers.disabled = failed || videos.some((video) => !video.videoWidth);
  };
  for (const video of videos) {
    video.addEventListener("loadedmetadata", update);
    video.addEventListener("error", update);
  }
  item.querySelector(".failed button").addEventListener("click", () => {
    for (const video of videos.filter((video) => video.error)) {
      video.load();
      video.play().catch(() => {});
    }
    update();
  });
  update();
}
