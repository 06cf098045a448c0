// Keeps unsaved answers in this tab, so that they are still there after a failed Save, Back or a reload.
// The key holds the version of the saved rating, so a successful Save leaves the draft behind.
const form = document.querySelector(".item form");
const draftKey = [form.elements.rater.value, form.querySelector("[name=item]").value, form.dataset.version].join();

for (const [name, value] of JSON.parse(sessionStorage.getItem(draftKey) ?? "[]")) {
  form.elements.namedItem(name).value = value;
}
form.addEventListener("input", () => sessionStorage.setItem(draftKey, JSON.stringify([...new FormData(form)])));
