// A run's output, as it comes.

import { open } from "./api.js";
import { h } from "./dom.js";

export function outputOf(app, path) {
  let text = "", stage, reading;

  async function read(signal) {
    const response = await open(`${path}/log?follow=true`, { signal });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let fresh = "";
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      fresh += chunk.value;
      if (!text.startsWith(fresh)) show(fresh); // or it has yet to catch up with what was read before
    }
  }

  function show(fresh) {
    const box = document.getElementById("output"), atEnd = box && box.scrollTop + box.clientHeight >= box.scrollHeight - 8;
    text = fresh;
    app.redraw();
    if (atEnd) box.scrollTop = box.scrollHeight;
  }

  return {
    view: () => h("pre", { id: "output", tabindex: 0, "aria-label": "Terraform's output" }, text),
    stop: () => reading?.abort(),
    // follow reads it anew whenever the run has got to another stage, or the reading has ended before the run.
    follow(run) {
      const now = JSON.stringify([run.result, run.unanswered, run.error?.message]);
      if (now === stage) return;
      reading?.abort();
      const { signal } = reading = new AbortController();
      const again = () => {
        if (!signal.aborted) stage = null;
      };
      stage = now;
      read(signal).then(() => run.result === "running" && again(), again);
    },
  };
}
