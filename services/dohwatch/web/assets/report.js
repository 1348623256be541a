// A report draws the findings that are inside it.

const SOURCES_NAMED = 5;

const report = JSON.parse(byId("data").textContent);
const unnamed = report.sources.length - SOURCES_NAMED;
const scanned = report.sources.slice(0, SOURCES_NAMED).join(", ") + (unnamed > 0 ? ` and ${number(unnamed)} more` : "");

draw(byId("sources"), element("span", { title: scanned }, scanned));
draw(byId("actions"), `Written ${moment(report.written)} by dohwatch ${report.dohwatch}`);
showScan(report.summary);
