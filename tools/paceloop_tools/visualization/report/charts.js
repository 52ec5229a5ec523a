"use strict";
// Canvas drawing. Times are in ms. A trace holds one level per tick, from 0 to MAX_LEVEL.

const MAX_LEVEL = 254;
const LEFT_MARGIN = 58; // in CSS pixels, for the axis labels
const TEXT_COLOUR = "#1c2433", MUTED_COLOUR = "#5d687c", GRID_COLOUR = "#e6e9ef", REFERENCE_COLOUR = "#a9b1c0";
const BLUE = "#2563c9", ORANGE = "#d9591f", RED = "#c4271a", GREEN = "#13875a";
const SERIES_COLOURS = [BLUE, ORANGE, GREEN, "#8e44ad", "#0e9bb0", "#b8860b", "#d1447f", MUTED_COLOUR];

// Return the index of the last of the ascending `times` that is at most `time`, or -1.
function findTimeIndex(times, time) {
  let low = 0, high = times.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (times[middle] <= time) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

// Clear `canvas` and return [context, width, height], all in CSS pixels.
function resetCanvas(canvas) {
  const width = canvas.clientWidth, height = canvas.clientHeight;
  canvas.width = Math.max(width * devicePixelRatio, 1);
  canvas.height = Math.max(height * devicePixelRatio, 1);
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = "11px system-ui, sans-serif";
  context.textBaseline = "middle";
  context.lineJoin = "round";
  return [context, width, height];
}

function createScale(from, to, start, end) {
  return (value) => start + ((value - from) / (to - from || 1)) * (end - start);
}

function drawLine(context, points, colour, width = 1, dashes = []) {
  context.beginPath();
  for (const [x, y] of points) context.lineTo(x, y);
  Object.assign(context, { strokeStyle: colour, lineWidth: width });
  context.setLineDash(dashes);
  context.stroke();
}

function drawLabel(context, text, x, y, textAlign, fillStyle = MUTED_COLOUR) {
  Object.assign(context, { textAlign, fillStyle });
  context.fillText(text, x, y, LEFT_MARGIN - 6);
}

function computeAxisTicks(from, to, maxCount) {
  const minStep = (to - from || 1) / maxCount, power = 10 ** Math.floor(Math.log10(minStep));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= minStep);
  const values = [];
  for (let n = Math.ceil(from / step); n * step <= to; n++) values.push(n * step);
  return values;
}

const formatNumber = (value) => String(Number(value.toPrecision(7)));

function drawTimeGrid(context, x, from, to, bottom) {
  for (const time of computeAxisTicks(from, to, Math.max((x(to) - x(from)) / 70, 2))) {
    drawLine(context, [[x(time), 0], [x(time), bottom]], GRID_COLOUR);
    drawLabel(context, `${formatNumber(time / 1000)} s`, x(time), bottom + 9, "center");
  }
}

function createTimeScale(width, from, to) {
  return createScale(from, to, LEFT_MARGIN, width - 20);
}

const hasSharedScale = ({ ranges }) => new Set(ranges.map(String)).size <= 1;

// Draw one row per lead of `group`; with `isStepped`, as a zero-order hold.
function drawTraces(canvas, times, group, view, colour, isStepped) {
  const [context, width, height] = resetCanvas(canvas), bottom = height - 16;
  const x = createTimeScale(width, view.from, view.to), row = bottom / group.labels.length;
  const first = findTimeIndex(times, view.from - 0.01) + 1, last = findTimeIndex(times, view.to);
  drawTimeGrid(context, x, view.from, view.to, bottom);
  group.labels.forEach((name, lead) => {
    const y = createScale(0, MAX_LEVEL, (lead + 1) * row - 2, lead * row + 2);
    drawLabel(context, name, LEFT_MARGIN - 6, (lead + 0.5) * row - (hasSharedScale(group) ? 0 : 6), "right", TEXT_COLOUR);
    if (!hasSharedScale(group)) drawLabel(context, group.ranges[lead].join(" to "), LEFT_MARGIN - 6, (lead + 0.5) * row + 7, "right");
    for (const [levels, strokeColour] of [[group.targets[lead], REFERENCE_COLOUR], [group.values[lead], colour]]) {
      const points = [];
      for (let tick = first; levels && tick <= last; tick++) {
        if (isStepped && tick > first) points.push([x(times[tick]), y(levels[tick - 1])]);
        if (levels[tick] <= MAX_LEVEL) points.push([x(times[tick]), y(levels[tick])]);
      }
      drawLine(context, points, strokeColour, 1.3);
    }
  });
  drawLine(context, [[x(view.now), 0], [x(view.now), bottom]], TEXT_COLOUR);
}

// Atrial markers are drawn above the baseline and ventricular ones below it.
// Without chambers, senses are above and paces below.
function drawMarkers(canvas, markers, view) {
  const [context, width, height] = resetCanvas(canvas), middle = height / 2;
  const x = createTimeScale(width, view.from, view.to), lastLabel = {};
  drawLine(context, [[x(view.from), middle], [x(view.to), middle]], REFERENCE_COLOUR);
  for (const [time, code] of markers) {
    if (time < view.from || time > view.to) continue;
    const side = "AS".includes(code[0]) ? -1 : 1, colour = code.includes("P") ? ORANGE : BLUE;
    drawLine(context, [[x(time), middle], [x(time), middle + side * 9]], colour, 1.5);
    if (x(time) - (lastLabel[side] ?? -Infinity) < 8 * code.length + 2) continue;
    drawLabel(context, code, x(time), middle + side * 17, "center", colour);
    lastLabel[side] = x(time);
  }
  drawLine(context, [[x(view.now), 0], [x(view.now), height]], TEXT_COLOUR);
}

function drawTissue(canvas, tissue, frame, palette, activeInjectors) {
  const [rows, cols] = tissue.shape, [context, width, height] = resetCanvas(canvas);
  const image = new ImageData(Math.ceil(cols / tissue.stride), Math.ceil(rows / tissue.stride));
  const cellCount = image.width * image.height;
  for (let cell = 0; cell < cellCount; cell++) {
    image.data.set(palette[tissue.frames[frame * cellCount + cell] ?? MAX_LEVEL + 1], 4 * cell);
    image.data[4 * cell + 3] = 255;
  }
  const buffer = Object.assign(document.createElement("canvas"), { width: image.width, height: image.height });
  buffer.getContext("2d").putImageData(image, 0, 0);
  context.drawImage(buffer, 0, 0, width, height);
  const x = createScale(-0.5, cols - 0.5, 0, width), y = createScale(-0.5, rows - 0.5, 0, height);
  Object.assign(context, { strokeStyle: "#fff", fillStyle: "#5ff2c0", lineWidth: 1.5 });
  for (const [row, col] of tissue.sensors) {
    context.beginPath();
    context.arc(x(col), y(row), 4, 0, 2 * Math.PI);
    context.stroke();
  }
  context.strokeStyle = context.fillStyle;
  tissue.injectors.forEach(([row, col], injector) => {
    context.strokeRect(x(col) - 4, y(row) - 4, 8, 8);
    if (activeInjectors.has(injector)) context.fillRect(x(col) - 6, y(row) - 6, 12, 12);
  });
}

// Plot the second sensor against the first, over the 150 ticks up to `tick`.
function drawOrbit(canvas, group, tick) {
  const [context, width, height] = resetCanvas(canvas);
  const x = createScale(0, MAX_LEVEL, 6, width - 6), y = createScale(0, MAX_LEVEL, height - 6, 6);
  context.fillStyle = "#f6f7fa";
  context.fillRect(0, 0, width, height);
  const ticks = Array.from({ length: Math.min(tick + 1, 150) }, (_, age) => tick - age);
  for (const [[xs, ys], colour] of [[group.targets, REFERENCE_COLOUR], [group.values, BLUE]]) {
    if (!ys) continue; // no reference
    drawLine(context, ticks.map((index) => [x(xs[index]), y(ys[index])]), colour, 1.5);
    context.fillStyle = colour;
    context.fillRect(x(xs[tick]) - 4, y(ys[tick]) - 4, 8, 8);
  }
}

// Plot `series` over the whole run, with a dashed line at `level`. Each has `points` and a
// `colour`, and is a scatter plot unless `isLine` or `isRug` (marks along the top edge) is set.
function drawOverview(canvas, series, level, spans) {
  const [context, width, height] = resetCanvas(canvas), bottom = height - 16, end = spans.at(-1)[1];
  const values = series.flatMap(({ points }) => points.map((point) => point[1]));
  const dotSize = values.length > 200 ? 2.4 : 4;
  const top = 1.12 * (Math.max(level ?? 0, ...values) || 1);
  const x = createTimeScale(width, 0, end), y = createScale(0, top, bottom - 2, 4);
  context.fillStyle = "#fdf0dd";
  for (const [from, to] of spans.length > 1 ? spans : []) {
    context.fillRect(x(from), 0, Math.max(x(to) - x(from), 2), bottom);
  }
  drawTimeGrid(context, x, 0, end, bottom);
  for (const value of computeAxisTicks(0, top, 4)) {
    drawLine(context, [[x(0), y(value)], [x(end), y(value)]], GRID_COLOUR);
    drawLabel(context, formatNumber(value), LEFT_MARGIN - 6, Math.max(y(value), 6), "right");
  }
  for (const { points, colour, isLine, isRug } of series) {
    context.fillStyle = colour;
    if (isLine) drawLine(context, points.map(([time, value]) => [x(time), y(value)]), colour, 1.5);
    for (const [time, value] of points) {
      if (isRug) context.fillRect(x(time) - 1, 0, 2, 8);
      else context.fillRect(x(time) - dotSize / 2, y(value) - dotSize / 2, dotSize, dotSize);
    }
  }
  if (level) drawLine(context, [[x(0), y(level)], [x(end), y(level)]], TEXT_COLOUR, 1, [5, 4]);
}
