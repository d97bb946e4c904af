// graphile-worker with jobs that do nothing: node graphile.cjs URL drain|latency|idle COUNT plain|batching
// It prints jobs a second, or each job's milliseconds from before its enqueue call to its start.
const { setTimeout: sleep } = require("node:timers/promises");
const graphile = require("graphile-worker");

const [connectionString, mode, countText, batching] = process.argv.slice(2);
const count = Number(countText);
const logger = new graphile.Logger(() => () => {});

const CONCURRENCY = 24;
const BATCHING = { localQueue: { size: 500 }, completeJobBatchDelay: 0, failJobBatchDelay: 0 };

function start(noop) {
  const worker = { connectionString, concurrentJobs: CONCURRENCY, maxPoolSize: CONCURRENCY + 1 };
  const preset = { worker: { ...worker, ...(batching === "batching" ? BATCHING : {}) } };
  return graphile.run({ logger, preset, taskList: { noop }, parsedCronItems: [] });
}

async function drain(utils) {
  const query = (text) => utils.withPgClient((client) => client.query(text));
  await utils.addJobs(Array.from({ length: count }, (_, n) => ({ identifier: "noop", payload: { n } })));
  await query("VACUUM ANALYZE");
  const began = performance.now();
  await new Promise((allStarted) => {
    let started = 0;
    start(() => void (++started === count && allStarted()));
  });
  while ((await query("SELECT FROM graphile_worker._private_jobs LIMIT 1")).rowCount > 0) await sleep(2);
  console.log((count * 1000) / (performance.now() - began));
}

async function latency(utils) {
  const latencies = [];
  await start(({ sent }) => void latencies.push(performance.now() - sent));
  await sleep(500);
  for (let n = 0; n < count; n++) {
    await utils.addJob("noop", { sent: performance.now() });
    await sleep(10 + (n % 21));
  }
  while (latencies.length < count) await sleep(10);
  console.log(latencies.join("\n"));
}

async function idle() {
  await (await start(() => {})).promise;
}

async function main() {
  const utils = await graphile.makeWorkerUtils({ connectionString, logger });
  await utils.migrate();
  await { drain, latency, idle }[mode](utils);
  process.exit(0);
}

main();
