// Walks through the dashboard of dashboard.rs as a person would.
const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const { chromium } = require("playwright-core");

const [url, token, serverId] = process.argv.slice(2);

async function walk(page) {
  const see = (text) => page.getByText(text).first().waitFor();
  const go = (name) => page.getByRole("link", { name, exact: true }).click();
  const press = (name, within = page) => within.getByRole("button", { name }).click();
  const hasChanges = (count) => page.waitForFunction((n) => document.querySelectorAll("details").length === n, count);

  await page.goto(url);
  await page.getByLabel("Token").fill("not the right token");
  await press("Open");
  await see("the token is missing or wrong");
  await page.goto(`${url}?token=${token}`);
  await see("Something needs attention");
  assert.equal(page.url(), url);
  await page.reload();
  await see("has dead letters");
  assert.equal(await page.locator(".chart svg").count(), 3);

  const sync = page.getByRole("row").filter({ hasText: "warehouse" });
  await sync.getByText("running").waitFor();
  await press("Pause", sync);
  await see("rowtide sync resume warehouse");
  await press("Resume", sync);
  await sync.getByText("running").waitFor();

  await go("Changes");
  await hasChanges(4);
  assert.deepEqual(await page.locator("summary .badge").allTextContents(), ["delete", "update", "insert", "insert"]);
  await page.locator("summary").nth(1).click();
  assert.deepEqual(await page.locator("details[open] .changed > *").allTextContents(), [
    "status",
    "new",
    "<img src=x onerror=alert(1)>",
  ]);
  await page.locator("details[open]").getByText("This row's history").click();
  await hasChanges(2);
  await page.getByLabel("Until").fill("2 days ago");
  await press("Show");
  await see("No changes.");
  await page.getByLabel("Until").fill("");
  await page.getByLabel("Key").fill("");
  await page.getByLabel("Since").fill("1h");
  await press("Show");
  await hasChanges(4);

  await go("Scans");
  await see("Scan sessions");
  await go("Schema");
  await see("<b>note");
  await go("Doctor");
  await see("this role may run the jobs");

  await go("Tasks");
  const task = (state) => page.getByRole("row").filter({ has: page.locator(".badge", { hasText: state }) });
  await task("dead").getByText("<script>oops").waitFor();
  await press("Retry", task("dead"));
  await task("dead").getByText("2 of 2").waitFor();
  await press("Cancel", task("scheduled"));
  await task("cancelled").waitFor();
  assert.equal(await page.locator("main img, main script").count(), 0);

  process.kill(Number(serverId), "SIGTERM");
  await see("this page is out of date");
}

(async () => {
  const browser = await chromium.launch({
    executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
    args: ["--disable-gpu", "--disable-quic"],
  });
  try {
    const page = await browser.newPage();
    const faults = [];
    page.setDefaultTimeout(60000);
    page.on("request", (request) => request.url().startsWith(url) || faults.push(`a request to ${request.url()}`));
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("dialog", () => faults.push("a row's text ran as a script"));
    page.on("console", (line) => line.text().includes("Content Security Policy") && faults.push(line.text()));
    await walk(page).catch(async (error) => {
      console.error(await page.locator("body").innerText());
      throw error;
    });
    assert.deepEqual(faults, []);
  } finally {
    await browser.close();
  }
})();
