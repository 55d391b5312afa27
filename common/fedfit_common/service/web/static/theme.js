// Loaded before the page is painted, so that a chosen theme never flashes the other one.

document.documentElement.dataset.theme = localStorage.theme ?? "";

document.addEventListener("click", (event) => {
  if (!event.target.closest("#theme")) return;
  const dark = localStorage.theme
    ? localStorage.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  document.documentElement.dataset.theme = localStorage.theme = dark ? "light" : "dark";
});
