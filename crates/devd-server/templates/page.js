// Inserts HTML that the server has rendered and escaped. This script builds no HTML itself.
const HEARTBEAT_TIMEOUT_MS = 6000;
const RECONNECT_DELAY_MS = 1000;
const getElement = (id) => document.getElementById(id);
const [clusterElement, taskElement] = ["cluster", "task"].map(getElement);
const [disconnectedBanner, failureBanner] = ["disconnected", "failure"].map(getElement);
let cellsByName, eventSource, reconnectTimer;

const getTaskName = (cell) => cell.getAttribute("href").slice(1);
const findJob = (name) => clusterElement.querySelector(`[data-job="${CSS.escape(name)}"]`);

function indexCells() {
  const cells = [...clusterElement.querySelectorAll("a.cell")];
  cellsByName = new Map(cells.map((cell) => [getTaskName(cell), cell]));
}

async function showSelectedTask() {
  const name = location.hash.slice(1);
  if (!name) return;
  clusterElement.querySelector(".selected")?.classList.remove("selected");
  cellsByName.get(name)?.classList.add("selected");
  const response = await fetch(`task?name=${encodeURIComponent(name)}`).catch(() => null);
  const text = await response?.text();
  if (!response || name !== location.hash.slice(1)) return;
  // An error is plain text, and may quote the URL.
  taskElement[response.ok ? "innerHTML" : "textContent"] = text;
}

function replacePage(html) {
  clusterElement.innerHTML = html;
  indexCells();
}

function applyPatch(patch) {
  if (patch.summary !== null) getElement("summary").innerHTML = patch.summary;
  if (patch.legend !== null) getElement("legend").innerHTML = patch.legend;
  for (const [job, text] of Object.entries(patch.task_counts)) {
    findJob(job).querySelector("h3 span").textContent = text;
  }
  for (const name of patch.removed) {
    cellsByName.get(name).remove();
    cellsByName.delete(name);
  }
  const parser = document.createElement("template");
  for (const { name, job, after, html } of patch.cells) {
    parser.innerHTML = html;
    const cell = parser.content.firstElementChild;
    cellsByName.get(name)?.remove();
    cellsByName.set(name, cell);
    if (after === null) findJob(job).querySelector(".grid").prepend(cell);
    else cellsByName.get(after).after(cell);
  }
}

/** Applies `edit`, and then restores the keyboard focus and the selection. */
function updateCluster(edit) {
  const focusedCell = document.activeElement?.closest("a.cell");
  failureBanner.hidden = true;
  edit();
  if (focusedCell) cellsByName.get(getTaskName(focusedCell))?.focus({ preventScroll: true });
  showSelectedTask();
}

function showFailure(message) {
  failureBanner.querySelector("span").textContent = message;
  failureBanner.hidden = false;
}

function scheduleReconnect(delayMs, isDisconnected) {
  clearTimeout(reconnectTimer);
  reconnectTimer = setTimeout(() => {
    if (isDisconnected) disconnectedBanner.hidden = false;
    connect();
  }, delayMs);
}

function connect() {
  eventSource?.close();
  eventSource = new EventSource("events");
  scheduleReconnect(HEARTBEAT_TIMEOUT_MS, true);
  const handlers = {
    page: (html) => updateCluster(() => replacePage(html)),
    patch: (patch) => updateCluster(() => applyPatch(patch)),
    failure: showFailure,
    heartbeat: () => {},
  };
  let lastEventName;
  for (const [name, handleEvent] of Object.entries(handlers)) {
    eventSource.addEventListener(name, ({ data }) => {
      lastEventName = name;
      disconnectedBanner.hidden = true;
      scheduleReconnect(HEARTBEAT_TIMEOUT_MS, true);
      handleEvent(JSON.parse(data));
    });
  }
  eventSource.onerror = () => {
    eventSource.close();
    // A server at its limit of watchers sends a failure and ends the stream.
    disconnectedBanner.hidden = lastEventName === "failure";
    scheduleReconnect(RECONNECT_DELAY_MS, false);
  };
}

addEventListener("hashchange", showSelectedTask);
indexCells();
connect();
