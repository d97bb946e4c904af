// @ts-check
// Fetches the page that the address names after its #, with the token in a header. The server renders it.

const REFRESH_MS = 2000;
const PATIENCE_MS = 30000;

const page = /** @type {HTMLElement} */ (document.getElementById("page"));
const notice = /** @type {HTMLElement} */ (document.getElementById("notice"));
const login = /** @type {HTMLFormElement} */ (document.getElementById("login"));
const tokenField = /** @type {HTMLInputElement} */ (document.getElementById("token"));

/** Counts loads, so that a slow answer never replaces a later one. */
let latestLoad = 0;
let isLoading = false;

/** @param {string} text */
function notify(text) {
  notice.textContent = text;
  notice.hidden = !text;
}

/**
 * Returns the answer's text, or null after telling the user why there is none.
 * @param {string} method
 * @param {string} path
 * @returns {Promise<string | null>}
 */
async function ask(method, path) {
  const token = sessionStorage.getItem("token");
  try {
    const headers = { Authorization: `Bearer ${token}` };
    const response = await fetch(path, { method, headers, signal: AbortSignal.timeout(PATIENCE_MS) });
    const text = await response.text();
    document.body.classList.remove("stale");
    login.hidden = response.status !== 401;
    if (response.ok) return text;
    if (!login.hidden) {
      page.replaceChildren();
      sessionStorage.removeItem("token");
    }
    notify(login.hidden || token ? text : "");
  } catch {
    document.body.classList.add("stale");
    notify("rowtide does not answer, so this page is out of date. Check that rowtide serve is running.");
  }
  return null;
}

async function load() {
  const [thisLoad, wasStale] = [++latestLoad, document.body.classList.contains("stale")];
  isLoading = true;
  const html = await ask("GET", `pages/${encodeURIComponent(pageName())}?${pageQuery()}`);
  if (thisLoad !== latestLoad) return;
  isLoading = false;
  if (html === null) return;
  if (wasStale) notify("");
  page.innerHTML = html;
  document.title = `${page.querySelector("header")?.dataset.title} · rowtide`;
}

/** @returns {string} */
function pageName() {
  return location.hash.slice(1).split("?")[0] || "overview";
}

/** @returns {URLSearchParams} */
function pageQuery() {
  return new URLSearchParams(location.hash.split("?")[1]);
}

/** A refresh would take away what the user has selected or is about to press. */
function refresh() {
  const isInUse = !getSelection()?.isCollapsed || page.querySelector(":active, :focus-visible");
  const isWanted = page.querySelector("[data-live]") || document.body.classList.contains("stale");
  if (isWanted && !isInUse && !isLoading && !document.hidden) load();
}

page.addEventListener("click", async (event) => {
  const button = /** @type {Element} */ (event.target).closest("button");
  if (!button?.dataset.action) return;
  button.disabled = true;
  notify("");
  await ask("POST", `actions/${button.dataset.action}`);
  load();
});

page.addEventListener("submit", (event) => {
  event.preventDefault();
  const form = /** @type {HTMLFormElement} */ (event.target);
  const fields = [...new FormData(form)].map(([name, value]) => [name, String(value).trim()]);
  const target = `#${form.dataset.page}?${new URLSearchParams(fields.filter(([, value]) => value))}`;
  if (location.hash === target) load();
  location.hash = target;
});

login.addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", tokenField.value.trim());
  login.reset();
  notify("");
  load();
});

addEventListener("hashchange", () => {
  notify("");
  load().then(() => scrollTo(0, 0));
});

const given = new URLSearchParams(location.search).get("token");
if (given) {
  sessionStorage.setItem("token", given);
  history.replaceState(null, "", location.pathname + location.hash);
}
load();
setInterval(refresh, REFRESH_MS);
