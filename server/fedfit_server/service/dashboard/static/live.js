// Draws the plots, and keeps a page current by fetching it again and patching what changed.
// The server sets the pace with data-refresh on <main>, and leaves it out once nothing can change.

const PATIENCE_MS = 10_000;
const main = document.querySelector("main");
const connection = document.querySelector("#connection p");
const drawn = new WeakMap();

function draw() {
  for (const plot of main.querySelectorAll("[data-figure]")) {
    if (drawn.get(plot) === plot.dataset.figure) continue;
    drawn.set(plot, plot.dataset.figure);
    const { data, layout, config } = JSON.parse(plot.dataset.figure);
    layout.font.family = getComputedStyle(plot).fontFamily;
    Plotly.react(plot, data, { ...layout, uirevision: "keep the zoom" }, config);
  }
}

// Nodes stay in place where they can, and with them focus, ticks, scrolling and open sections.
function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
  } else if (old.dataset.figure) {
    old.dataset.figure = fresh.dataset.figure;
  } else {
    for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
      const value = fresh.getAttribute(name);
      if (name === "open" || value === old.getAttribute(name)) continue;
      if (value === null) old.removeAttribute(name);
      else old.setAttribute(name, value);
    }
    patchChildren(old, fresh);
  }
}

function patchChildren(parent, fresh) {
  let next = parent.firstChild;
  const dropUntil = (node) => {
    while (next !== node) {
      const stale = next;
      next = next.nextSibling;
      stale.remove();
    }
  };
  for (const node of [...fresh.childNodes]) {
    const old = node.id ? document.getElementById(node.id) : next;
    if (old?.parentNode === parent && old.nodeName === node.nodeName && old.id === node.id) {
      dropUntil(old);
      next = old.nextSibling;
      patch(old, node);
    } else {
      parent.insertBefore(node, next);
    }
  }
  dropUntil(null);
}

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
  // The session has ended, or the run was deleted.
  if (response.redirected || response.status === 404) return location.reload();
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  document.title = page.title;
  patch(main, page.querySelector("main"));
}

draw();
while (main.dataset.refresh) {
  await new Promise((resolve) => setTimeout(resolve, 1000 * main.dataset.refresh));
  if (document.hidden) continue;
  connection.hidden = await refresh().then(() => true, () => false);
  draw();
}
