
// The timing-cycle view. The atrium is above the centre line, and the ventricle below it.

const STRIP_HEIGHT = 210, HEADER_HEIGHT = 18, LANE_HEIGHT = 20, VALUE_HEIGHT = 44, MAX_LANES = 4;
const PURPLE = "#7b3fa0", IGNORED_COLOUR = "#7a8496";
const PERIOD_COLOURS = { AV: "#cdeedd", blanking: "#4b5578", default: "#d3e0f7" };
const isIgnored = (label) => /^[([]|N$/.test(label);
const getSide = (label) => (/^[([]?A/.test(label) ? -1 : 1);
const getEventColour = (label) => (isIgnored(label) ? IGNORED_COLOUR : label.endsWith("P") ? ORANGE : BLUE);

// Return a lane for each [from, to] of `extents`, in ascending order: the first that is free, or -1.
function assignLanes(extents, laneCount) {
  const ends = Array(laneCount).fill(-Infinity);
  return extents.map(([from, to]) => {
    const lane = ends.findIndex((end) => end <= from);
    if (lane >= 0) ends[lane] = to;
    return lane;
  });
}

function drawText(context, text, x, y, textAlign, fillStyle) {
  Object.assign(context, { textAlign, fillStyle });
  context.fillText(text, x, y);
}

// Draw the first of `texts` that fits between `left` and `right`. Return its width.
function drawFittingText(context, texts, left, right, y, colour) {
  const text = texts.find((one) => context.measureText(one).width + 4 <= right - left);
  if (text) drawText(context, text, (left + right) / 2, y, "center", colour);
  return text ? context.measureText(text).width : 0;
}

function drawPeriod({ context, x, left, right }, [time, duration, label], top, fill, colour = TEXT_COLOUR) {
  const from = Math.max(x(time), left), to = Math.min(x(time + duration), right), length = Math.round(duration);
  context.fillStyle = fill;
  context.fillRect(from, top, Math.max(to - from - 1, 1), 16);
  // The A–V row gives the length of an AV interval.
  drawFittingText(context, label === "AV" ? [label] : [`${label} ${length}`, label], from, to, top + 8.5, colour);
}

// Draw a dimension line between consecutive `times`, with the interval in a gap at its centre.
function drawIntervals({ context, x, left, right }, times, y) {
  for (let index = 1; index < times.length; index++) {
    const from = Math.max(x(times[index - 1]), left), to = Math.min(x(times[index]), right);
    const text = `${Math.round(times[index] - times[index - 1])}`, centre = (from + to) / 2;
    const gap = drawFittingText(context, [text], from, to, y, TEXT_COLOUR) / 2 + 4;
    for (const [end, inner] of [[from, centre - gap], [to, centre + gap]]) {
      if (to - from > 2 * gap) drawLine(context, [[end, y], [inner, y]], REFERENCE_COLOUR);
    }
  }
  for (const time of times) drawLine(context, [[x(time), y - 4], [x(time), y + 4]], REFERENCE_COLOUR);
}

function drawStrip(plot, timing, top) {
  const { context, x } = plot, middle = top + STRIP_HEIGHT / 2;
  for (const period of timing.periods.filter(plot.isVisible)) {
    const [, , label, lead] = period, fill = Object.hasOwn(PERIOD_COLOURS, label) ? PERIOD_COLOURS[label] : PERIOD_COLOURS.default;
    drawPeriod(plot, period, middle + (lead === "atrium" ? -27 : 11), fill, label === "blanking" ? "#fff" : TEXT_COLOUR);
  }
  // Intervals may begin or end outside the view.
  const events = timing.events.filter(([time]) => time > plot.from - 10000 && time < plot.to + 10000);
  const counted = events.filter(([, label]) => !isIgnored(label));
  counted.forEach(([time, label], index) => {
    const [previousTime, previousLabel] = counted[index - 1] ?? [];
    if (!previousLabel || getSide(previousLabel) > 0 || getSide(label) < 0) return;
    const centre = (x(previousTime) + x(time)) / 2;
    drawText(context, `${Math.round(time - previousTime)}`, centre, middle + 0.5, "center", TEXT_COLOUR);
  });
  for (const side of [-1, 1]) {
    const isOnSide = ([, label]) => getSide(label) === side;
    drawIntervals(plot, counted.filter(isOnSide).map(([time]) => time), middle + side * 90);
    const shown = events.filter(isOnSide).filter(([time]) => plot.isVisible([time, 0]));
    // Events get the inner row of labels, and ignored senses whichever is free.
    const taken = [[], []];
    for (const [time, label] of shown.sort((a, b) => isIgnored(a[1]) - isIgnored(b[1]))) {
      const colour = getEventColour(label), halfWidth = context.measureText(label).width / 2 + 2;
      const row = taken.findIndex((labels) => labels.every(([at, half]) => Math.abs(at - x(time)) >= half + halfWidth));
      const [inner, outer] = isIgnored(label) ? [27, 38] : [9, 46];
      drawLine(context, [[x(time), middle + side * inner], [x(time), middle + side * outer]], colour, isIgnored(label) ? 1 : 2);
      if (row < 0) continue;
      taken[row].push([x(time), halfWidth]);
      drawText(context, label, x(time), middle + side * (56 + 14 * row), "center", colour);
    }
  }
}

function drawAnnotations(plot, timing, top) {
  const { context, x } = plot, shown = timing.annotations.filter(plot.isVisible);
  const getEnd = ([time, duration, label]) => Math.max(x(time + duration), x(time) + context.measureText(label).width + 10);
  const lanes = assignLanes(shown.map((one) => [x(one[0]), getEnd(one)]), timing.laneCount);
  shown.forEach((annotation, index) => {
    const [time, duration, label] = annotation, y = top + Math.max(lanes[index], 0) * LANE_HEIGHT + 2;
    const fits = context.measureText(label).width + 4 <= x(time + duration) - x(time);
    if (duration && lanes[index] >= 0) drawPeriod(plot, fits ? annotation : [time, duration, ""], y, "#e9dcf2");
    drawLine(context, [[x(time), y], [x(time), y + 16]], PURPLE, 1.5);
    if (!fits && lanes[index] >= 0) drawText(context, label, x(time) + 4, y + 8.5, "left", PURPLE);
  });
}

// Draw the `changes` of one named value as a zero-order hold, scaled to the view.
function drawValue(plot, name, changes, top) {
  const { context, x, left, right } = plot, times = changes.map(([time]) => time);
  const shown = changes.slice(Math.max(findTimeIndex(times, plot.from), 0), findTimeIndex(times, plot.to) + 1);
  const numbers = shown.map((change) => change[2]).filter((value) => value !== null);
  const y = createScale(Math.min(...numbers), Math.max(...numbers), top + VALUE_HEIGHT - 7, top + 19);
  const current = changes[findTimeIndex(times, plot.now)];
  drawLine(context, [[left, top], [right, top]], GRID_COLOUR);
  const title = current ? `${name} = ${current[2] ?? "not finite"}` : name, nameWidth = context.measureText(title).width;
  drawText(context, title, left + 2, top + 9, "left", PURPLE);
  let points = [];
  shown.forEach(([time, , value], index) => {
    const end = index + 1 < shown.length ? x(shown[index + 1][0]) : right;
    if (value !== null) points.push([x(time), y(value)], [end, y(value)]);
    if (value !== null && numbers.length > 1 && x(time) > left + nameWidth) {
      drawFittingText(context, [`${Number(value.toPrecision(4))}`], x(time), end, y(value) - 7, MUTED_COLOUR);
    }
    if (value === null || index + 1 === shown.length) {
      drawLine(context, points, PURPLE, 1.3);
      points = [];
    }
  });
}

// Prepare the data of `timing`, and return the height of its canvas in CSS pixels.
function layOutTiming(timing) {
  const extents = timing.annotations.map(([time, duration]) => [time, time + Math.max(duration, 200)]);
  timing.laneCount = assignLanes(extents, MAX_LANES).reduce((count, lane) => Math.max(count, lane + 1), 0);
  timing.series = timing.valueNames.map((_, index) => timing.values.filter((change) => change[1] === index));
  timing.stripTop = timing.violations.length ? HEADER_HEIGHT : 0;
  timing.lanesTop = timing.stripTop + timing.hasChambers * STRIP_HEIGHT;
  timing.valuesTop = timing.lanesTop + timing.laneCount * LANE_HEIGHT;
  return timing.valuesTop + timing.series.length * VALUE_HEIGHT + 18;
}

function drawTiming(canvas, timing, view) {
  const [context, width, height] = resetCanvas(canvas), bottom = height - 16;
  const x = createTimeScale(width, view.from, view.to), left = x(view.from), right = x(view.to);
  const isVisible = ([time, duration]) => time + duration >= view.from && time <= view.to;
  const plot = { ...view, context, x, left, right, isVisible }, middle = timing.stripTop + STRIP_HEIGHT / 2;
  drawTimeGrid(context, x, view.from, view.to, bottom);
  const rowNames = timing.hasChambers ? [["A–A", -90], ["atrium", -40], ["A–V", 0], ["ventricle", 40], ["V–V", 90]] : [];
  for (const [name, offset] of rowNames) drawLabel(context, name, left - 6, middle + offset, "right");
  if (timing.lanesTop < bottom - 2) {
    drawLine(context, [[0, timing.lanesTop], [right, timing.lanesTop]], GRID_COLOUR);
    drawLabel(context, "controller", left - 6, timing.lanesTop + 10, "right", PURPLE);
  }
  context.beginPath();
  context.rect(left - 2, 0, right - left + 4, bottom);
  context.clip();
  let labelEnd = -Infinity;
  for (const [time, rule] of timing.violations.filter(([time]) => isVisible([time, 0]))) {
    context.fillStyle = "#f9c9c4";
    context.fillRect(x(time) - 5, 0, 10, bottom);
    if (x(time) < labelEnd) continue;
    drawText(context, rule, x(time) + 8, 9, "left", RED);
    labelEnd = x(time) + 8 + context.measureText(rule).width;
  }
  drawLine(context, [[x(view.now), 0], [x(view.now), bottom]], MUTED_COLOUR, 1, [2, 3]);
  if (timing.hasChambers) drawStrip(plot, timing, timing.stripTop);
  drawAnnotations(plot, timing, timing.lanesTop);
  timing.series.forEach((changes, index) => drawValue(plot, timing.valueNames[index], changes, timing.valuesTop + index * VALUE_HEIGHT));
}
