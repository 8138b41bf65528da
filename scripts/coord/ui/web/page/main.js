// Polls the run's state and renders it. A saved report has the server's answers embedded in it.

const saved = JSON.parse(byId("saved").textContent);
const page = { run: null, timer: null };

/** The answer of one of the routes under api/. */
async function ask(route, query = {}) {
  if (saved) {
    const key = { state: "", plot: `${query.axis} ${query.key}`, topology: query.group, log: query.worker }[route];
    return new Map(list(saved[route])).get(key) ?? { text: "", from: 0, to: 0 };
  }
  const token = new URLSearchParams(location.search).get("token");
  const words = new URLSearchParams(Object.entries(query).filter(([, value]) => !absent(value)));
  const answer = await fetch(`api/${route}?${words}`, { headers: { Authorization: `Bearer ${token}` } }).catch(() => {
    throw new Error("coord web does not answer. This is the last that it said.");
  });
  if (!answer.ok) throw new Error(await answer.text());
  return answer.json();
}

/** Runs `work`, and shows its error on the page if it fails. */
async function guarded(work) {
  try {
    await work();
    return true;
  } catch (problem) {
    byId("trouble").textContent = problem.message;
    byId("trouble").hidden = false;
    return false;
  }
}

function headingOf(run) {
  const started = run.began && !run.simulated && `started ${new Date(run.began * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" })}`;
  return [
    h("h1", attrs({ title: run.run_dir }), run.name), badge(run.status),
    run.simulated && badge("simulated", "rest"),
    saved && run.live && badge("when this report was made", "warn"),
    h("span.quiet", [!absent(run.seconds) && show.duration(run.seconds), started].filter(Boolean).join(", ")),
  ];
}

function render() {
  const { run } = page;
  if (!run) return;
  const sections = {
    overview: [true, overviewOf],
    pool: [run.pool, poolOf],
    serving: [run.serving, servingOf, "serving-table"],
    metrics: [run.loading < 1 || run.plots.some((plot) => plot.section === "metrics")],
    waits: [run.live || list(run.graph.nodes).length, waitsOf],
    topology: [withTopology(run).length, topologyOf],
    workers: [run.workers.length, workersOf, "worker-table"],
    logs: [true],
    events: [run.events.length, eventsOf],
  };
  for (const [id, [present, make, inner]] of Object.entries(sections)) {
    byId(id).hidden = !present;
    if (present && make) fill(byId(inner ?? id), make(run));
  }
  document.title = `${run.name}: ${run.status}`;
  fill(byId("heading"), headingOf(run));
  fill(byId("nav"), [...document.querySelectorAll("section:not([hidden])")].map((section) =>
    h("a", attrs({ href: `#${section.id}` }), section.dataset.title)));
  arrangePlots(run);
  drawWaitArrows(run);
}

/** Renders the page, and fetches the data of what has come into view. */
async function update() {
  if (!page.run) return;
  render();
  const known = topologies.size;
  await Promise.all([loadPlots(), followLog(page.run), loadTopologies(page.run)]);
  if (topologies.size > known) render();
}

/** Fetches the state. A hidden page does not poll, so it puts no load on the run. */
async function refresh() {
  clearTimeout(page.timer);
  if (document.hidden && page.run) return;
  const first = !page.run;
  const worked = await guarded(async () => {
    const run = await ask("state");
    for (const field of ["groups", "workers", "hosts", "queues", "events", "plots"]) run[field] = list(run[field]);
    page.run = run;
    await update();
  });
  if (worked) {
    byId("trouble").hidden = true;
    document.body.toggleAttribute("data-ready", page.run.loading === 1);
    if (first) byId(location.hash.slice(1))?.scrollIntoView();
  }
  clearTimeout(page.timer);
  if (!saved) page.timer = setTimeout(refresh, 1000 * (worked ? page.run.every : 3));
}

function setTheme(dark) {
  document.documentElement.classList.toggle("dark", dark);
  redrawPlots();
}

function listen() {
  const on = (target, event, work) => target.addEventListener(event, (detail) => guarded(() => work(detail)));
  const system = matchMedia("(prefers-color-scheme: dark)");
  setTheme(system.matches);
  on(system, "change", () => setTheme(system.matches));
  on(byId("theme"), "click", () => setTheme(!document.documentElement.classList.contains("dark")));
  on(document, "click", ({ target: { dataset } }) => {
    if (dataset.log) openLog(dataset.log);
    return (dataset.log || clickList(dataset)) && update();
  });
  on(byId("topology"), "pointerover", ({ target: { dataset } }) => {
    if (!dataset.peer) return;
    pointedAt = dataset.peer;
    fill(byId("topology"), topologyOf(page.run));
  });
  for (const id of ["plot-filter", "plot-workers", "plot-axis", "worker-filter"]) on(byId(id), "input", update);
  for (const id of ["plot-smooth", "plot-log"]) on(byId(id), "input", redrawPlots);
  on(byId("log-filter"), "input", drawLog);
  on(byId("log-earlier"), "click", showEarlierLines);
  on(byId("log-worker"), "focus", () => fill(byId("log-workers"), logOwners(page.run).map((name) => h("option", attrs({ value: name })))));
  on(byId("log-worker"), "change", ({ target }) => {
    if (target.value.trim()) openLog(target.value.trim());
    return update();
  });
  on(window, "scroll", loadPlots);
  on(window, "resize", update);
  on(document, "visibilitychange", refresh);
  byId("plot-workers").hidden = !!saved;
  setInterval(() => { // a visible log is polled every second, even if the state is polled less often
    const { top, bottom } = byId("logs").getBoundingClientRect();
    if (page.run?.every > 1 && !document.hidden && top < innerHeight && bottom > 0) guarded(() => followLog(page.run));
  }, 1000);
}

listen();
refresh();
