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

const study = document.querySelector("#study");

// A part marked data-when="loss=quantile" shows, and is sent, only with that choice.
function showWhatApplies() {
  for (const part of study.querySelectorAll("[data-when]")) {
    const [name, value] = part.dataset.when.split("=");
    part.hidden = part.disabled = study.elements[name].value !== value;
  }
}

// The first column picked is the response, and each later one a term.
function addToFormula(column) {
  const formula = study.elements.formula;
  const text = formula.value.trim();
  if (!text) formula.value = `${column} ~ `;
  else formula.value = /[~+*:(-]$/.test(text) ? `${text} ${column}` : `${text} + ${column}`;
}

if (study) {
  showWhatApplies();
  study.addEventListener("change", ({ target }) => {
    showWhatApplies();
    if (target.name === "dataset") location.search = new URLSearchParams({ dataset: target.value });
  });
  study.addEventListener("click", ({ target }) => {
    const column = target.closest("[data-column]")?.dataset.column;
    if (column) addToFormula(column);
  });
}
document.querySelector("[aria-invalid]")?.focus();
