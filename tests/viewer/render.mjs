// node render.mjs NODE_MODULES CHROMIUM SITE_URL < views.json
// Renders each view in headless Chromium, and saves it to the view's `picture`.
import { readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";

const [modules, executablePath, site] = process.argv.slice(2);
const { chromium } = createRequire(import.meta.url)(join(modules, "playwright-core"));

const browser = await chromium.launch({
  executablePath,
  args: [
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
  ],
});

// A viewer's page has `render`, which gives a PNG data URL once all is loaded, sorted and drawn.
// A page of the manual has none, and is finished when its picture has stopped changing.
async function draw(page, view) {
  await page.goto(site + view.page);
  if (await page.evaluate(() => "render" in window)) {
    const dataUrl = await page.evaluate((view) => render(view), view);
    return Buffer.from(dataUrl.split(",")[1], "base64");
  }
  await page.waitForLoadState("networkidle");
  let picture = await page.screenshot();
  for (let unchanged = 0; unchanged < view.frames; ) {
    await page.waitForTimeout(500);
    const next = await page.screenshot();
    [picture, unchanged] = [next, next.equals(picture) ? unchanged + 1 : 0];
  }
  return picture;
}

try {
  for (const view of JSON.parse(readFileSync(0, "utf8"))) {
    const [width, height] = view.size;
    const page = await browser.newPage({ viewport: { width, height }, serviceWorkers: "block" });
    const isForeign = (url) => url.protocol !== "blob:" && url.hostname !== "127.0.0.1";
    await page.context().route(isForeign, (route) => route.abort());
    const failure = new Promise((_, reject) => {
      const fail = (reason) => reject(new Error(`${view.page}, ${view.url}: ${reason}`));
      page.on("pageerror", fail);
      page.on("console", (line) => {
        if (line.type() === "error") fail(`${line.text()} (${line.location().url})`);
      });
      setTimeout(fail, 180_000, "never settled").unref();
    });
    writeFileSync(view.picture, await Promise.race([draw(page, view), failure]));
    await page.close();
  }
} finally {
  await browser.close();
}
