// What a task's status comes to, in a word or two.

const failsBesideHold = (t) => t.error && t.error.code !== t.hold.reason.code && t.recent_results.find((result) => result !== "held") === "failed";

// The first that holds is the task's. A lower rank needs a person sooner.
const conditions = [
  { word: "disabled", tone: "off", rank: 9, holds: (t) => !t.enabled },
  { word: "unknown", tone: "warn", rank: 3, holds: (t) => t.unanswered },
  { word: "running", tone: "busy", rank: 7, holds: (t) => t.hold && t.current_run },
  { word: "failing", tone: "bad", rank: 0, holds: (t) => t.hold && failsBesideHold(t) },
  { word: "rejected", tone: "off", rank: 4, holds: (t) => t.hold?.rejected_by },
  { word: "held", tone: "warn", rank: 1, holds: (t) => t.hold },
  { word: "interrupted", tone: "warn", rank: 2, holds: (t) => t.error?.code === "interrupted" },
  { word: "failing", tone: "bad", rank: 0, holds: (t) => t.error && t.error.code !== "instance_quarantined" && (["errored", "critical"].includes(t.status) || t.phase === "retrying") },
  { word: "quarantined", tone: "bad", rank: 2, holds: (t) => t.standings?.quarantined || t.error?.code === "instance_quarantined" },
  { word: "unknown", tone: "warn", rank: 3, holds: (t) => t.error },
  { word: "drifted", tone: "warn", rank: 4, holds: (t) => t.drift },
  { word: "paused", tone: "warn", rank: 5, holds: (t) => t.gate?.code === "paused" },
  { word: "frozen", tone: "warn", rank: 5, holds: (t) => t.gate?.code === "frozen" },
  { word: "waiting", tone: "busy", rank: 6, holds: (t) => t.gate || t.standings?.ordered },
  { word: "change pending", tone: "busy", rank: 6, holds: (t) => t.pending },
  { word: "running", tone: "busy", rank: 7, holds: (t) => t.phase === "running" },
  { word: "catching up", tone: "busy", rank: 7, holds: (t) => t.out_of_step_since || t.standings || t.status !== "successful" || t.phase !== "idle" },
  { word: "in step", tone: "good", rank: 8, holds: () => true },
];

export const condition = (task) => conditions.find((c) => c.holds(task));

export const atRest = (task) => ["in step", "disabled"].includes(condition(task).word);

// tally counts tasks by their conditions, in their own order.
export const tally = (tasks) => [...Map.groupBy(tasks, (task) => condition(task).word)].map(([word, some]) => `${some.length} ${word}`).join(", ");
