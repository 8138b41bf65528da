// Plots of metrics. The server aggregates a plot's points into a few hundred bins, again for each zoom.
// dygraphs writes its labels as markup, so it is given numbers only, and the legend is made here.

/** @type {Map<string, Plot>} by key */
const plots = new Map();
const cssValue = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
const SMOOTH_OVER = 12;
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 5 });
const axisNumber = (n) => (Math.abs(n) >= 1e4 && Math.abs(n) < 1e15 ? SHORT.format(n) : show.number(n));

class Plot {
  constructor() {
    this.head = h("div.bar");
    this.chart = h("div.chart");
    this.legend = h("div.legend");
    this.element = h("div.card.plot", this.head, this.chart, this.legend);
  }

  /** Whether to load it: it is visible, or is empty and nearly visible. A report loads every plot, for printing. */
  get wanted() {
    const { top, bottom } = this.element.getBoundingClientRect();
    return saved || (bottom > 0 && top < innerHeight * (this.data ? 1 : 2));
  }

  format(value) {
    return this.about.latency ? show.latency(value) : show.number(value);
  }

  describe(about) {
    this.about = about;
    const { title, latest, least, most, not_finite: bad } = about;
    fill(this.head, h("h3", title),
      bad > 0 && badge(`${show.whole(bad)} not finite`, "bad"),
      !absent(latest) && h("span.now", attrs({ title: least < most ? `The workers' latest: ${this.format(least)} to ${this.format(most)}` : null }),
        h("span.quiet", least < most ? "latest, mean " : "latest "), h("b", this.format(latest))));
  }

  /** Fetches its points, unless it has those already. */
  async load() {
    const own = this.about.section === "metrics";
    const query = { key: this.about.key, axis: own ? byId("plot-axis").value : "step", workers: own ? byId("plot-workers").value : "" };
    if (this.query && this.query.axis !== query.axis) this.zoom = null;
    this.query = query;
    const version = JSON.stringify([query, this.zoom, this.about.values, page.run.began]);
    if (version === this.version || !this.wanted) return;
    this.version = version;
    const data = await ask("plot", { ...query, ...(!saved && this.zoom) }).catch((problem) => {
      this.version = null;
      throw problem;
    });
    if (version !== this.version) return;
    this.data = data;
    this.draw();
  }

  options() {
    const own = this.about.section === "metrics";
    const { target } = this.about;
    const seconds = this.data.axis === "time" || !own;
    const low = this.rows.reduce((least, row) => Math.min(least, ...row.slice(1).map((bin) => bin?.[0] ?? Infinity)), Infinity);
    const high = this.rows.reduce((most, row) => Math.max(most, ...row.slice(1).map((bin) => bin?.[2] ?? 0)), target ?? 0);
    this.place = (x) => (seconds ? (x < 120 ? `${show.number(x)} s` : show.duration(x)) : `step ${show.number(x)}`);
    return {
      labels: ["x", ...this.data.lines.map((_, i) => `y${i}`)],
      colors: cssValue("--plot").split(" "),
      customBars: true, fillAlpha: 0.16, strokeWidth: 1.6, connectSeparatedPoints: true,
      drawPoints: this.rows.length < 30, pointSize: 2, highlightCircleSize: 3.5,
      legend: "never", showLabelsOnHighlight: false, xRangePad: 6, yRangePad: 8,
      logscale: own && byId("plot-log").checked && low > 0,
      rollPeriod: own && byId("plot-smooth").checked ? SMOOTH_OVER : 1,
      valueRange: own ? null : [0, high || 1],
      dateWindow: this.zoom ? [this.zoom.from, this.zoom.to] : this.rows.length === 1 ? [this.rows[0][0] - 1, this.rows[0][0] + 1] : null,
      gridLineColor: cssValue("--line"), gridLineWidth: 1, axisLineColor: cssValue("--line"), axisLabelFontSize: 11,
      axes: {
        x: { drawGrid: false, pixelsPerLabel: 52, axisLabelFormatter: (x) => axisNumber(x) + (seconds ? " s" : "") },
        y: { axisLabelWidth: 46, pixelsPerLabel: 34, axisLabelFormatter: (y) => (this.about.latency ? show.latency(y) : axisNumber(y)) },
      },
      highlightCallback: (_event, _x, _points, row) => this.explain(this.rows[row]),
      unhighlightCallback: () => this.explain(),
      underlayCallback: (canvas, area, graph) => target && drawTarget(canvas, area, graph.toDomYCoord(target)),
      zoomCallback: (from, to) => {
        this.zoom = this.graph.isZoomed("x") ? { from, to } : null;
        guarded(() => this.load());
      },
    };
  }

  draw() {
    if (!this.data) return;
    this.rows = list(this.data.rows).map(([x, ...bins]) =>
      [x, ...bins.map((bin) => (typeof bin === "number" ? [bin, bin, bin] : bin))]);
    if (this.rows.length && this.graph) {
      this.graph.updateOptions({ ...this.options(), file: this.rows });
      this.graph.resize();
    } else if (this.rows.length) {
      this.graph = new Dygraph(this.chart, this.rows, this.options());
    } else {
      this.graph?.destroy();
      this.graph = this.zoom = null;
      this.chart.replaceChildren(h("p.quiet", list(this.data.lines).length ? "There is no number to plot." : "No such worker reports this."));
    }
    this.explain();
  }

  /** The legend, with the values of a row if the pointer is on one. */
  explain(row) {
    const colours = cssValue("--plot").split(" ");
    const key = (colour) => h("i", attrs({ style: `background: ${colour}` }));
    const value = ([least, mean, most]) =>
      [" ", h("b", this.format(mean)), least < most && ` (${this.format(least)} to ${this.format(most)})`];
    fill(this.legend,
      row && h("span", h("b", this.place(row[0]))),
      list(this.data.lines).map((label, i) => h("span", key(colours[i % colours.length]), label, row?.[i + 1] && value(row[i + 1]))),
      this.about.target && h("span", key("var(--red)"), `target, ${this.format(this.about.target)}`));
  }
}

function drawTarget(canvas, area, y) {
  canvas.fillStyle = cssValue("--red");
  for (let x = area.x; x < area.x + area.w; x += 9) canvas.fillRect(x, Math.round(y), 5, 1.5);
}

/** Puts the chosen plots in their sections, and keeps those that were there. */
function arrangePlots(run) {
  const filter = byId("plot-filter").value.toLowerCase();
  const metrics = run.plots.filter((about) => about.section === "metrics" && about.title.toLowerCase().includes(filter));
  const shown = {
    "serving-plots": run.plots.filter((about) => about.section === "serving"),
    "metric-plots": metrics.slice(0, listState("plots", 12).limit),
  };
  const kept = new Set();
  for (const [id, chosen] of Object.entries(shown)) {
    const elements = chosen.map((about) => {
      if (!plots.has(about.key)) plots.set(about.key, new Plot());
      plots.get(about.key).describe(about);
      kept.add(about.key);
      return plots.get(about.key).element;
    });
    const there = [...byId(id).children];
    if (there.length !== elements.length || there.some((element, i) => element !== elements[i])) {
      byId(id).replaceChildren(...elements);
      for (const plot of plots.values()) if (plot.element.isConnected) plot.graph?.resize();
    }
  }
  for (const [key, plot] of plots) {
    if (kept.has(key)) continue;
    plot.version = null;
    plot.graph?.destroy();
    plots.delete(key);
  }
  fill(byId("plot-notes"), moreButton("plots", metrics.length),
    !metrics.length && h("p.quiet", "No metric matches."),
    run.damaged_lines > 0 && h("p.quiet", `Passed over in metrics.jsonl, as cut off or damaged: ${show.count(run.damaged_lines, "line")}.`),
    run.loading < 1 && h("p.quiet", `Reading the metrics: ${show.percent(run.loading)}`),
    run.plots_left_out > 0 && h("p.quiet", `${show.count(run.plots_left_out, "more metric")} in metrics.jsonl are not shown.`));
}

const loadPlots = () => Promise.all([...plots.values()].map((plot) => plot.load()));
const redrawPlots = () => plots.forEach((plot) => plot.draw());
