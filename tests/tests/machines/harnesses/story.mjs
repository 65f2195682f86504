// What a harness does with a sandbox, in the SDK for JavaScript.

import assert from "node:assert/strict";
import { CommandExitError, Sandbox } from "e2b";

const sandbox = await Sandbox.create({ metadata: { job: "a b&c" }, envs: { WHO: "world" } });
assert.equal((await sandbox.commands.run("echo $WHO $PWD")).stdout, "world /home/user\n");
await assert.rejects(sandbox.commands.run("exit 3"), (error) => error instanceof CommandExitError && error.exitCode === 3);

const { promise: changed, resolve } = Promise.withResolvers();
const watch = await sandbox.files.watchDir(".", resolve);
await sandbox.files.write([
  { path: "one.txt", data: "1" },
  { path: "deep/two.txt", data: "2" },
]);
assert.equal((await changed).name, "one.txt");
await watch.stop();
assert.deepEqual((await sandbox.files.list(".", { depth: 2 })).map((entry) => entry.name), ["deep", "two.txt", "one.txt"]);

const form = new FormData();
form.append("file", new Blob(["signed"]), "ignored.txt");
assert.equal((await fetch(await sandbox.uploadUrl("three.txt"), { method: "POST", body: form })).status, 200);

const [fork] = await sandbox.fork();
assert.equal(await fork.files.read("three.txt"), "signed");
assert.equal((await Sandbox.list({ query: { metadata: { job: "a b&c" } } }).nextItems()).length, 2);
await Promise.all([sandbox.kill(), fork.kill()]);
assert.equal(await sandbox.isRunning(), false);
