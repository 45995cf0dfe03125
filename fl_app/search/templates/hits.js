const player = document.getElementById("player");
document.addEventListener("click", (event) => {
  const row = event.target.closest("tr[data-clip]");
  if (!row) return;
  document.querySelector(".playing")?.classList.remove("playing");
  row.classList.add("playing");
  player.src = row.dataset.clip;
  player.play().catch(() => {}); // A second click cuts the first one short.
});
function filterHits() {
  const keyword = document.getElementById("keyword")?.value;
  const hideInexact = document.getElementById("inexact")?.checked === false;
  for (const row of document.querySelectorAll("tr[data-keyword]")) {
    row.hidden = (keyword !== "" && row.dataset.keyword !== keyword) || (hideInexact && row.matches(".inexact"));
  }
  for (const file of document.querySelectorAll("#hits tbody")) {
    file.hidden = !file.querySelector("tr[data-keyword]:not([hidden])");
  }
}
document.addEventListener("change", filterHits);
