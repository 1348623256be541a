// Saves a scanned capture's findings as the file that `dohwatch scan --report` would write.

const REPORT_DATA = /(id="data"[^>]*>)([^<]*)/;

async function saveReport() {
  const { name, summary } = tabs.capture;
  try {
    const blank = await (await ask("blank-report")).text();
    const filled = blank.replace(REPORT_DATA, (_, tag, data) => {
      const contents = { ...JSON.parse(data), written: Date.now() / 1000, sources: [name], summary };
      // Without a "<", no text can close the element that holds it.
      return tag + JSON.stringify(contents).replaceAll("<", "\\u003c");
    });
    saveFile(`${name}.html`, "text/html", filled);
    setBanners("save");
  } catch (error) {
    setBanners("save", { tone: "bad", text: `The report was not saved: ${error.message}.` });
  }
}
