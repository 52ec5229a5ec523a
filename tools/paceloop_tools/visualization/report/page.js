
// The player: one clock for all runs, which advances through the time spans stored in the page.

const getElement = (id) => document.getElementById(id);
const { palette, spans, runs } = JSON.parse(getElement("data").textContent);
const decodeBase64 = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
const spanMs = spans[0][1] - spans[0][0], totalSpanMs = spanMs * spans.length;
let positionMs = 0; // offset into the concatenated spans
let focusMs = null; // the time of the last link followed, which may be outside the spans
let isPlaying = false, animationId = 0;

// Set the caption and legend of the figure `name`. Return its canvas, or null if it is hidden.
function configureFigure(run, name, isVisible, title, ...legend) {
  const element = run.element.querySelector(`.${name}`);
  element.hidden = !isVisible;
  element.firstChild.textContent = title;
  for (const [text, colour] of legend.filter(Boolean)) {
    const key = Object.assign(document.createElement("span"), { textContent: text });
    key.style.color = colour;
    element.firstChild.append(" ", key);
  }
  return isVisible ? element.querySelector("canvas") : null;
}

function configureTraceFigure(run, name, title, rowHeight) {
  const group = run[name], rows = group.labels.length;
  group.values = group.values.map(decodeBase64);
  group.targets = group.targets.map(decodeBase64);
  const canvas = configureFigure(
    run, name, rows, rows < group.count ? `${title}, ${rows} of ${group.count}` : title,
    [`${hasSharedScale(group) ? group.ranges[0]?.join(" to ") : ""} ${group.unit}`, MUTED_COLOUR],
    group.targets.length && ["— reference", MUTED_COLOUR],
  );
  if (canvas) canvas.style.height = `${16 + rows * Math.max(rowHeight, (4 * rowHeight) / rows)}px`;
  return canvas;
}

function configurePlantFigure(run) {
  const { tissue } = run, [rows, cols] = tissue?.shape ?? [1, 1];
  const title = tissue ? `Tissue, ${rows} × ${cols}` : `${run.sensors.labels[1]} against ${run.sensors.labels[0]}`;
  const canvas = configureFigure(run, "plant", tissue || run.hasOrbit, title);
  if (!canvas) return null;
  const aspectRatio = Math.min(Math.max(cols / rows, 0.25), 4);
  canvas.style.aspectRatio = aspectRatio;
  canvas.parentNode.style.width = `${Math.min(440 * aspectRatio, 440)}px`;
  if (tissue) {
    tissue.frames = decodeBase64(tissue.frames);
    canvas.nextSibling.textContent =
      `○\u00a0sensor, □\u00a0injector. Dark to light is ${tissue.range.join(" to ")} mV. ` +
      `A frame every ${formatNumber(tissue.frameMs)} ms${tissue.frameMs > 30 ? "; a smaller frame_ms logs more" : ""}.`;
  }
  return canvas;
}

function configureOverviewFigures(run) {
  const intervals = run.intervals.map((points, lead) => ({ points, colour: SERIES_COLOURS[lead] }));
  const sensorLegend = run.sensors.labels.map((name, lead) => [`■ ${name}`, SERIES_COLOURS[lead]]);
  const hasRoundTrips = run.roundTrips.some((point) => point[1] > 0); // in lockstep, only with injected latency
  const errors = [{ points: run.errors, colour: BLUE, isLine: true }];
  const latency = [
    { points: run.computes, colour: GREEN }, { points: hasRoundTrips ? run.roundTrips : [], colour: BLUE },
    { points: run.overruns, colour: MUTED_COLOUR, isRug: true }, { points: run.misses, colour: RED, isRug: true },
  ];
  const hasPoints = (series) => series.some(({ points }) => points.length);
  return [
    [configureFigure(run, "intervals", hasPoints(intervals), "Beat intervals, ms", ...sensorLegend,
      run.periodMs && ["- - reference", TEXT_COLOUR]), intervals, run.periodMs],
    [configureFigure(run, "errors", hasPoints(errors), "NRMSE of each second"), errors, null],
    [configureFigure(run, "latency", hasPoints(latency), "Latency, ms",
      hasRoundTrips && [run.clock === "lockstep" ? "■ injected" : "■ round trip", BLUE], ["■ compute", GREEN],
      ["- - budget", TEXT_COLOUR], run.misses.length && ["| miss", RED],
      run.overruns.length && ["| overrun", MUTED_COLOUR]), latency, run.budgetMs],
  ].filter(([canvas]) => canvas);
}

function configureTimingFigure(run) {
  const { timing } = run;
  const legend = timing?.hasChambers ? [
    ["AS VS sensed", BLUE], ["AP VP paced", ORANGE],
    timing.periods.length && ["ignored: (refractory) [blanked] N noise", IGNORED_COLOUR],
    timing.periods.length && ["■ blanking", PERIOD_COLOURS.blanking],
  ] : [];
  const canvas = configureFigure(run, "timing", timing, timing?.hasChambers ? "Timing cycles, ms" : "Annotations", ...legend);
  if (!canvas) return null;
  canvas.style.height = `${layOutTiming(timing)}px`;
  canvas.nextSibling.textContent = [
    timing.periods.length && `Bars and ignored senses follow ${timing.isDeclared ? "the declared settings" : "the controller's markers"}.`,
    timing.hasChambers && !timing.periods.length && !timing.isDeclared && "Declare score.mode in the scenario to see refractory periods and violations.",
    timing.valueCount > timing.valueNames.length && `${timing.valueNames.length} of ${timing.valueCount} named values are shown.`,
    timing.isCut && "The page cannot hold all markers and values, so later ones are left out, except near a violation.",
  ].filter(Boolean).join(" ");
  return canvas;
}

function initializeRun(run, element) {
  run.element = element;
  run.canvases = {
    ecg: configureTraceFigure(run, "ecg", "Surface ECG", 24),
    sensors: configureTraceFigure(run, "sensors", "Sensors", 34),
    currents: configureTraceFigure(run, "currents", "Currents, mean of each tick", 17),
    markers: configureFigure(run, "markers", run.markers.length, "Markers", ["S sensed", BLUE], ["P paced", ORANGE],
      run.markers[0]?.[1].length > 1 && ["A atrium, V ventricle", MUTED_COLOUR]),
    plant: configurePlantFigure(run),
    timing: configureTimingFigure(run),
  };
  if (run.canvases.markers) run.canvases.markers.style.height = "48px";
  run.overviews = configureOverviewFigures(run);
  for (const [canvas] of run.overviews) {
    canvas.onclick = ({ offsetX }) => {
      const x = createTimeScale(canvas.clientWidth, 0, 1);
      seekToTime(createScale(x(0), x(1), 0, spans.at(-1)[1])(offsetX));
    };
  }
}

// Move the player to `timeMs`, or to the nearest time within a stored span.
function seekToTime(timeMs, shouldFocus = false) {
  focusMs = shouldFocus ? timeMs : null;
  const distances = spans.map(([from, to]) => Math.max(from - timeMs, timeMs - to));
  const span = distances.indexOf(Math.min(...distances));
  positionMs = span * spanMs + Math.min(Math.max(timeMs - spans[span][0], 0), spanMs - 1);
  drawPlayer();
}

function drawRun(run, view) {
  const { ecg, sensors, currents, markers, plant } = run.canvases, { tissue } = run;
  const hasEnded = view.now > run.endMs, tick = hasEnded ? -1 : findTimeIndex(run.timeMs, view.now);
  if (ecg) drawTraces(ecg, run.ecg.timeMs, run.ecg, view, GREEN, false);
  if (sensors) drawTraces(sensors, run.timeMs, run.sensors, view, BLUE, false);
  if (currents) drawTraces(currents, run.timeMs, run.currents, view, ORANGE, true);
  if (markers) drawMarkers(markers, run.markers, view);
  if (tissue) {
    const activeInjectors = new Set(tissue.tracedInjectors.filter((_, lead) => run.currents.values[lead][tick] > 0));
    const firstFrame = findTimeIndex(tissue.timeMs, view.from - 0.01) + 1;
    const frame = hasEnded ? -1 : Math.max(findTimeIndex(tissue.timeMs, view.now), firstFrame);
    drawTissue(plant, tissue, frame, palette, activeInjectors);
  } else if (plant) drawOrbit(plant, run.sensors, tick);
}

function drawPlayer() {
  const span = Math.min(Math.floor(positionMs / spanMs), spans.length - 1), [start, end] = spans[span];
  const now = start + positionMs - span * spanMs, length = Math.min(getElement("window").value, spanMs);
  const from = Math.max(Math.min(now - length / 2, end - length), start);
  getElement("time").value = positionMs;
  getElement("clock").value = `${(now / 1000).toFixed(3)} s`;
  const view = { now, from, to: from + length }, isOutside = focusMs !== null && Math.abs(focusMs - now) > 1;
  const timingView = isOutside ? { now: focusMs, from: focusMs - length / 2, to: focusMs + length / 2 } : view;
  for (const run of runs) {
    drawRun(run, view);
    if (run.timing) drawTiming(run.canvases.timing, run.timing, timingView);
  }
}

function drawAll() {
  for (const run of runs) for (const chart of run.overviews) drawOverview(...chart, spans);
  drawPlayer();
}

function setPlaying(shouldPlay) {
  isPlaying = shouldPlay;
  getElement("play").textContent = shouldPlay ? "Pause" : "Play";
  cancelAnimationFrame(animationId);
  let previousTime;
  const advanceFrame = (time) => {
    positionMs = (positionMs + Math.min(time - (previousTime ?? time), 100) * getElement("speed").value) % totalSpanMs;
    previousTime = time;
    focusMs = null;
    drawPlayer();
    animationId = requestAnimationFrame(advanceFrame);
  };
  if (shouldPlay) animationId = requestAnimationFrame(advanceFrame);
}

// Pause at the time in `hash`, such as #2.5 for 2.5 s. Return whether it holds one.
function followLink(hash) {
  const timeMs = 1000 * parseFloat(hash.slice(1)), links = [...document.querySelectorAll(".violations a")];
  if (!(timeMs >= 0)) return false;
  for (const link of links) link.closest("tr").classList.toggle("selected", link.hash === hash);
  setPlaying(false);
  seekToTime(timeMs, links.some((link) => link.hash === hash));
  return true;
}

document.querySelectorAll(".run").forEach((element, index) => initializeRun(runs[index], element));
// Beat intervals under 250 ms default to slow motion and a short window.
const isFastRhythm = runs.some((run) => run.intervals.some((points) => points.at(-1)?.[1] < 250));
getElement("speed").value = isFastRhythm ? "0.1" : "1";
getElement("window").value = isFastRhythm ? "1000" : "5000";
getElement("time").max = totalSpanMs;
getElement("time").oninput = ({ target }) => {
  positionMs = Number(target.value);
  focusMs = null;
  drawPlayer();
};
getElement("window").onchange = drawPlayer;
getElement("play").onclick = () => setPlaying(!isPlaying);
getElement("span-note").hidden = spans.length === 1;
getElement("span-note").textContent =
  `The player holds ${spans.length} spans of ${(spanMs / 1000).toFixed(1)} s, shaded in the ` +
  "charts. The scores and the charts cover the whole run.";
addEventListener("resize", drawAll);
addEventListener("hashchange", () => followLink(location.hash));
// A link to the current hash fires no hashchange.
for (const link of document.querySelectorAll(".violations a")) link.onclick = () => void followLink(link.hash);
drawAll();
if (!followLink(location.hash)) setPlaying(!matchMedia("(prefers-reduced-motion)").matches);
