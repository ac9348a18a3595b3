// node render.mjs NODE_MODULES CHROMIUM PAGE_URL < views.json
// Renders each view in headless Chromium, and saves it to the view's `picture`.
import { readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";

const [modules, executablePath, pageUrl] = process.argv.slice(2);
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
  ],
});
try {
  for (const view of JSON.parse(readFileSync(0, "utf8"))) {
    const page = await browser.newPage();
    const failure = new Promise((_, reject) => {
      page.on("pageerror", reject);
      page.on("console", (line) => line.type() === "error" && reject(new Error(line.text())));
      setTimeout(() => reject(new Error(`${view.url} never settled`)), 180_000).unref();
    });
    const picture = page.goto(pageUrl).then(() => page.evaluate((one) => render(one), view));
    const dataUrl = await Promise.race([picture, failure]);
    writeFileSync(view.picture, Buffer.from(dataUrl.split(",")[1], "base64"));
    await page.close();
  }
} finally {
  await browser.close();
}
