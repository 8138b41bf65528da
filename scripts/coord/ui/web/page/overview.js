// The sections that only lay out a run's state: what went wrong, groups, hosts, workers, a pool,
// a serving run's figures, and events. Each takes the answer of api/state.

const MOST_IN_MOSAIC = 2000;

function causeBanner(run) {
  const { worker, host, signal, exit_code: code, message, traceback } = run.cause;
  const lines = list(run.cause.last_lines).slice(-6);
  const facts = [host && `on host ${host}`, signal ? `signal ${signal}` : code && `exit code ${code}`];
  return h("div.banner.bad", attrs({ id: "cause" }),
    h("div.bar", h("h2", "The run failed", worker && [" because of ", logLink(worker)]),
      h("span.quiet", facts.filter(Boolean).join(", "))),
    h("pre.message", message),
    traceback && h("pre.quiet", traceback),
    lines.length > 0 && [h("p.quiet", "Its last lines"), h("pre.lines", plainText(lines.join("\n")))],
    run.alike && h("p", `The same error on ${run.alike}.`),
    run.victims && h("p", `Failed because of it: ${run.victims}.`));
}

function banners(run) {
  const { stuck, outages } = run.graph;
  return [
    run.cause && causeBanner(run),
    run.status === "killed" && h("div.banner.bad", h("h2", "The run left no result"),
      h("p", "Its coordinator was killed, or is on another host. This is what it had written.")),
    run.status === "ended" && h("div.banner.neutral", h("h2", "The run has gone"),
      h("p", "This is how it last was. Its directory, on its own host, says how it ended.")),
    run.stale > 5 && h("div.banner.warn", h("h2", "The run does not answer"),
      h("p", `This is how it was ${show.duration(run.stale)} ago.`)),
    outages && h("div.banner.warn", attrs({ id: "outages" }), h("h2", "Some hosts are out of reach"),
      outages.map((outage) => h("p", outage))),
    stuck && h("div.banner.warn", attrs({ id: "stuck" }), h("h2", "The run may be stuck"),
      h("p", stuck, " ", h("a", attrs({ href: "#waits" }), "See who waits for whom."))),
    list(run.stragglers).length > 0 && h("div.banner.warn", attrs({ id: "stragglers" }),
      h("h2", "Others keep waiting for", run.stragglers.map(({ worker }, i) => [i ? ", " : " ", logLink(worker)])),
      run.stragglers.map(({ text }) => h("p", text))),
  ];
}

/** A square for each worker. A very large group is cut short, but its failed workers are kept. */
function mosaic(workers, awaited) {
  const shown = workers.filter((w, i) => i < MOST_IN_MOSAIC || toneOf(w.state) === "bad");
  return h(shown.length > 100 ? "div.mosaic.dense" : "div.mosaic",
    shown.slice(0, 2 * MOST_IN_MOSAIC).map((w) => h(`a.${awaited.has(w.name) ? "warn" : toneOf(w.state)}`, attrs({
      href: "#logs", tabindex: -1, "data-log": w.name,
      title: `${w.name}: ${w.state}${w.host ? ` on ${w.host}` : ""}${awaited.has(w.name) ? ", keeping others waiting" : ""}`,
    }))));
}

function groupsCard(run, groups) {
  const members = new Map(groups.map((group) => [group.name, []]));
  for (const worker of run.workers) members.get(worker.group)?.push(worker);
  return card("Groups",
    groups.slice(0, listState("groups", 6).limit).map((group) => h("div.group",
      h("div.bar", h("h3", group.name),
        Object.entries(group.states ?? {}).map(([state, count]) =>
          count > 0 && badge(`${show.whole(count)} ${state}`, toneOf(state))),
        group.restarts > 0 && badge(show.count(group.restarts, "restart"), "warn")),
      mosaic(members.get(group.name), new Set([...list(run.graph.culprits), ...list(run.stragglers).map(({ worker }) => worker)])))),
    moreButton("groups", groups.length));
}

const HOST_COLUMNS = [
  textColumn("Host", "name"),
  textColumn("State", "state", (state, host) => [badge(state), host.drained && badge("drained", "warn")]),
  numberColumn("Workers", "workers"),
  numberColumn("Cores in use", "cpu", (cpu, host) => (host.cpus ? meter(+cpu.toFixed(1), host.cpus) : cpu.toFixed(1))),
  numberColumn("Memory", "memory", show.bytes),
];

const QUEUE_COLUMNS = [
  textColumn("Queue", "name", (name, queue) => [name, queue.closed && [" ", badge("closed")]]),
  numberColumn("Items", "size", (size, { capacity }) =>
    (Number.isFinite(capacity) && capacity < 2 ** 53 ? meter(size, capacity, size >= capacity ? "warn" : "busy") : show.whole(size))),
  numberColumn("Leased", "leased"),
];

function overviewOf(run) {
  const { workers, hosts, queues } = run;
  const inState = (...states) => workers.filter((w) => states.includes(w.state)).length;
  const troubleFirst = [...hosts].sort((a, b) => (b.state === "lost") - (a.state === "lost"));
  const actors = new Set([...list(run.pool?.actors), ...list(run.pool?.queue)].map((actor) => actor.name));
  const groups = run.groups.filter((group) => !actors.has(`${group.name}/0`));
  const beside = [
    hosts.length > 0 && !run.pool && card("Hosts", table("hosts", HOST_COLUMNS, troubleFirst, 5)),
    queues.length > 0 && card("Queues", table("queues", QUEUE_COLUMNS, queues, 5)),
    run.result && !run.serving?.whole && card("Result", h("pre.value", run.result)),
  ].filter(Boolean);
  return [
    banners(run),
    tiles(
      ["Workers", workers.length],
      ["running", "stopping"].includes(run.status) ? ["Running", inState("running")] : ["Completed", inState("completed")],
      ["Failed", inState("error", "lost")],
      ["Restarts", total(run.groups, "restarts") ?? 0],
      ["Hosts", hosts.length],
      ["Cores in use", total(workers, "cpu"), (cores) => cores.toFixed(1)],
      ["Memory", total(workers, "memory"), show.bytes],
      ["Samples a second", total(workers, "samples_per_second") || undefined, show.number]),
    h("div.cards", groups.length > 0 && groupsCard(run, groups), beside.length > 0 && h("div.stack", beside)),
  ];
}

const WORKER_COLUMNS = [
  textColumn("Worker", "name", logLink),
  textColumn("State", "state", (state, w) => [badge(state),
    toneOf(state) === "bad" && h("span.quiet", w.signal ? ` signal ${w.signal}` : w.exit_code && ` exit code ${w.exit_code}`)]),
  textColumn("Host", "host"),
  numberColumn("Attempt", "attempt"),
  numberColumn("PID", "pid", String),
  numberColumn("CPU", "cpu", show.percent),
  numberColumn("Memory", "memory", show.bytes),
  numberColumn("GPU memory", "gpu_memory", show.bytes),
  numberColumn("Samples/s", "samples_per_second"),
  numberColumn("Batches/s", "batches_per_second"),
  numberColumn("Steps/s", "steps_per_second"),
  textColumn("Doing", "doing"),
];

function workersOf(run) {
  const words = byId("worker-filter").value.toLowerCase().split(/\s+/);
  const chosen = run.workers
    .filter((w) => words.every((word) => `${w.name} ${w.state} ${w.host}`.toLowerCase().includes(word)))
    .sort((a, b) => (toneOf(b.state) === "bad") - (toneOf(a.state) === "bad"));
  return card("", chosen.length ? table("workers", WORKER_COLUMNS, chosen, 12) : h("p.quiet", "No worker matches."));
}

function poolOf({ pool }) {
  const inUse = (kind) => (all, row) => (all ? meter(all - row[`free_${kind}`], all) : "none");
  const asked = [numberColumn("CPUs", "cpus"), numberColumn("GPUs", "gpus"), numberColumn("Memory", "memory", show.bytes)];
  const part = (title, none, rows, columns) =>
    card(title, list(rows).length ? table(`pool ${title}`, columns, rows) : h("p.quiet", none));
  const slots = (kind) => (all) => `${show.number(all - pool.slots[`free_${kind}`])} of ${show.number(all)}`;
  return [
    h("div.bar", h("h2", "Pool"), h("span.quiet", `Policy: ${pool.policy}`)),
    tiles(["CPU slots in use", pool.slots.cpus, slots("cpus")], ["GPU slots in use", pool.slots.gpus || undefined, slots("gpus")],
      ["Clients", list(pool.clients).length], ["Actors", list(pool.actors).length], ["In the queue", list(pool.queue).length]),
    h("div.cards",
      part("Hosts", "No host has joined.", pool.hosts, [
        textColumn("Host", "name"), numberColumn("Actors", "actors"), numberColumn("CPU slots", "cpus", inUse("cpus")),
        numberColumn("GPU slots", "gpus", inUse("gpus")), numberColumn("Free memory", "free_memory", show.bytes)]),
      part("Clients", "No client is connected.", pool.clients, [
        textColumn("Client", "name"), textColumn("Program", "program"), textColumn("Machine", "machine"),
        numberColumn("Actors", "actors"), numberColumn("Queued", "waiting"), numberColumn("Share", "share", show.percent),
        numberColumn("For", "seconds", show.duration)]),
      part("Actors", "No actor holds a slot.", pool.actors, [
        textColumn("Actor", "name", logLink), textColumn("Client", "client"), textColumn("Host", "host"),
        textColumn("State", "state", (state) => badge(state)), ...asked]),
      part("Queue", "No actor waits for a slot.", pool.queue, [
        textColumn("Class", "class"), textColumn("Client", "client"), ...asked,
        numberColumn("Waited", "seconds", show.duration), textColumn("Why", "why")])),
  ];
}

const SERVING_COLUMNS = [
  textColumn("Model", "model"),
  numberColumn("Median", "p50", show.latency),
  numberColumn("99th percentile", "p99", (p99, row) => (p99 > row.target ? badge(show.latency(p99), "bad") : show.latency(p99))),
  numberColumn("Target", "target", show.latency),
  numberColumn("Missed the target", "violated", show.percent),
  numberColumn("On time a second", "goodput"),
  numberColumn("Queries", "queries"),
  numberColumn("Late", "late"),
  numberColumn("Dropped", "dropped"),
  numberColumn("Failed", "failed"),
];

function servingOf({ serving }) {
  const title = serving.whole ? `The whole run${serving.policy ? `, under ${serving.policy}` : ""}` : "The latest second";
  return card(title, table("serving", SERVING_COLUMNS, list(serving.models)));
}

function eventsOf(run) {
  return [h("h2", "Events"), card("", table("events", [
    textColumn("After", "seconds", show.duration),
    textColumn("Event", "event"),
    textColumn("What happened", "text"),
  ], run.events))];
}
