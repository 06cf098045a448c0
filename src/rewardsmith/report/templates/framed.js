
document.addEventListener("click", (event) => {
  const target = document.getElementById(event.target.closest("a[href^='#']")?.getAttribute("href").slice(1));
  if (!target) return;
  event.preventDefault();
  if (target.matches(".candidate")) {
    document.querySelector(".opening").classList.remove("opening");
    target.classList.add("opening");
  }
  target.scrollIntoView();
});
