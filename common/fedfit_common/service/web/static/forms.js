// Conveniences for forms. The server checks everything again.

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  if (form.ariaBusy || (form.dataset.confirm && !confirm(form.dataset.confirm))) {
    event.preventDefault();
  } else {
    form.ariaBusy = "true"; // a double click must not start two runs
  }
});
addEventListener("pageshow", () => {
  for (const form of document.forms) form.ariaBusy = null;
});

// A sign-in link holds its token after the #, which reaches no server's or proxy's log.
function followSignInLink() {
  const form = document.querySelector("#sign-in");
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!form || !token) return;
  history.replaceState(null, "", location.pathname + location.search);
  form.elements.token.value = token;
  form.requestSubmit();
}
followSignInLink();
addEventListener("hashchange", followSignInLink);

document.querySelector("[aria-invalid]")?.focus();
