//! Random commands on the machines of two hosts, each under a random fault, against a model of what every guest
//! has in its memory and on its disk.
//!
//! `RAMET_SEEDS=17..18` takes other seeds. A seed fixes the steps and faults, but not where a kill lands.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use ramet_tests::{Bucket, Fate, Outcome, Proxy};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::lab::{DEADLINE, Lab, WITNESS, eventually};

const BRANCHES_MAX: usize = 4;
/// Longer than a save waits for a guest's flush.
const HANG: Duration = Duration::from_secs(3);
/// A guest that needs bytes from the bucket waits for it, so every outage must end by itself.
const OUTAGE: Duration = Duration::from_secs(6);

#[test]
fn stand_in_machines_lose_nothing_under_faults() {
    run(0..24, 4, 20, Lab::with_stand_in);
}

#[test]
fn real_guests_lose_nothing_under_faults() {
    run(1..4, 1, 10, || Lab::new("--hypervisor qemu"));
}

fn run(usual: Range<u64>, at_once: usize, steps: u32, host: fn() -> Lab) {
    let seeds = std::env::var("RAMET_SEEDS").map_or(usual, |range| {
        let (first, end) = range.split_once("..").unwrap();
        first.parse().unwrap()..end.parse().unwrap()
    });
    let bucket = &Bucket::start(DEADLINE);
    thread::scope(|scope| {
        for lane in 0..at_once {
            let seeds = seeds.clone().skip(lane).step_by(at_once);
            scope.spawn(move || {
                for seed in seeds {
                    let mut world = World::new(seed, bucket, [host(), host()]);
                    (0..steps).for_each(|_| world.step());
                    Vec::from_iter(world.branches.keys().cloned())
                        .iter()
                        .for_each(|it| world.check(it));
                }
            });
        }
    });
}

#[derive(Clone, Debug, PartialEq)]
struct Guest {
    /// The secret, and how often it was asked for. `None` before a cold boot.
    memory: Option<(String, u32)>,
    /// The last note on the root disk.
    note: u32,
}

#[derive(Clone, Debug)]
struct Reference {
    host: usize,
    /// It is one of these. Only a kill makes more than one.
    guests: Vec<Guest>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    /// After so many requests.
    BucketFails(u32),
    BucketHangs,
    QuotaIsFull,
    Kill(Duration),
}

#[derive(Debug)]
enum Step {
    Checkpoint(String),
    Fork(String),
    Rollback(String),
    /// From another branch. `--replace` takes its machine, and `--path` does not.
    Promote(String, &'static str),
    Exec,
    Suspend,
    Takeover,
    StopMachine,
    StopDaemon,
}

struct World {
    seed: u64,
    random: Rng,
    hosts: [Lab; 2],
    proxy: Proxy,
    branches: BTreeMap<String, Reference>,
    checkpoints: BTreeMap<String, Reference>,
    /// Makes names and notes.
    serial: u32,
    story: Vec<String>,
}

impl Drop for World {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("--- seed {} failed after\n{}", self.seed, self.story.join("\n"));
        }
    }
}

impl World {
    fn new(seed: u64, bucket: &Bucket, hosts: [Lab; 2]) -> Self {
        let proxy = Proxy::start(bucket.minio.address);
        hosts[0].create("--disk-size 32M");
        // Any two branches then have a checkpoint in common.
        hosts[0].ok("checkpoint app first");
        hosts[1].ok("delete app --yes");
        for host in &hosts {
            let mut set = host.command(format!("remote set s3://team/{seed}"));
            Outcome::of(bucket.minio.admit(&mut set, &proxy.endpoint)).ok();
            host.ok("sync");
            host.ok(format!(
                "set app durability={}",
                if seed % 4 == 3 { "local" } else { "remote" }
            ));
        }
        let main = Reference { host: 0, guests: vec![Guest { memory: None, note: 0 }] };
        let (random, branches) = (Rng::with_seed(seed), BTreeMap::from([("main".into(), main)]));
        let (checkpoints, serial, story) = Default::default();
        let mut world = Self { seed, random, hosts, proxy, branches, checkpoints, serial, story };
        world.check("main");
        world
    }

    fn step(&mut self) {
        let branch = self.random.choice(self.branches.keys()).unwrap().clone();
        let step = self.choose_step(&branch);
        let fault = match self.random.u8(..8) {
            0 | 1 => Fault::None,
            2 | 3 => Fault::BucketFails([0, 0, 1, 3, 6][self.random.usize(..5)]),
            4 => Fault::BucketHangs,
            5 | 6 => Fault::QuotaIsFull,
            _ => Fault::Kill(Duration::from_millis(1 << self.random.u8(2..9))),
        };
        let owner = self.branches[&branch].host;
        let host = if let Step::Takeover = step { self.sync_both(owner) } else { owner };
        if let Step::Promote(source, _) = &step {
            let folder = self.hosts[host].path(&format!("app/{source}/files"));
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join(self.serial.to_string()), "new").unwrap();
        }
        let before = self.states(owner);
        let running = [0, 1].map(|host| self.states(host)).map(|mut states| {
            states.retain(|_, state| state == "running");
            states
        });
        self.story
            .push(format!("{step:?} on {branch} ({}), host {host}, {fault:?}", before[&branch]));

        let outcome = self.under(fault, host, &self.command(host, &branch, &step));
        self.story.push(format!("  exit {}: {}", outcome.status, outcome.stderr.trim()));
        let (succeeded, was_killed) = (outcome.status == 0, matches!(fault, Fault::Kill(_)));
        let must_succeed = match fault {
            Fault::None | Fault::BucketHangs => true,
            Fault::QuotaIsFull => !matches!(step, Step::Promote(..) | Step::Exec),
            _ => false,
        };
        assert!(succeeded || !must_succeed, "{outcome:#?}");
        if was_killed || matches!(step, Step::StopDaemon) {
            self.hosts[host].start_daemon();
        }
        self.hosts[host].ok("set app quota=none");

        let ran = running[owner].contains_key(&branch);
        // The kill may come before the command, which then starts the next daemon, or after it.
        let is_cut_off = was_killed && outcome.stdout != "stopped\n";
        let woken = matches!(step, Step::Exec | Step::StopMachine).then_some(&branch);
        let cut_off = Vec::from_iter(running[host].keys().chain(woken).filter(|_| is_cut_off));
        cut_off.iter().for_each(|name| self.allow_cold_boot(name));
        let mut touched = vec![branch.clone()];
        match &step {
            Step::Takeover => touched.extend(self.follow_takeover(&branch, ran, succeeded)),
            Step::Exec => self.follow_exec(&branch, &outcome, was_killed),
            _ if succeeded => self.follow(&branch, &step),
            _ if was_killed && !matches!(step, Step::Checkpoint(_) | Step::Fork(_)) => {
                let unchanged = self.branches[&branch].guests.clone();
                self.follow(&branch, &step);
                self.branches.get_mut(&branch).unwrap().guests.extend(unchanged);
            }
            Step::StopDaemon => {
                assert!(outcome.stderr.contains("app in the bucket"), "{outcome:#?}")
            }
            _ if was_killed => {}
            _ => {
                let mut after = self.states(owner);
                after.retain(|name, _| before.contains_key(name));
                assert_eq!(after, before, "a command that failed has changed a machine");
            }
        }
        cut_off.iter().for_each(|name| self.allow_cold_boot(name));
        if let Step::Promote(source, _) = step {
            touched.push(source);
        }
        // A check wakes a machine, and some must stay suspended for the next step.
        if !succeeded || was_killed || self.random.bool() {
            touched.iter().for_each(|branch| self.check(branch));
        }
        self.trim();
    }

    fn choose_step(&mut self, branch: &str) -> Step {
        self.serial += 1;
        let host = self.branches[branch].host;
        let mut pick = |among: &BTreeMap<String, Reference>| {
            let fit = among.iter().filter(|(name, it)| it.host == host && *name != branch);
            self.random.choice(Vec::from_iter(fit.map(|(name, _)| name.clone())))
        };
        let (checkpoint, other) = (pick(&self.checkpoints), pick(&self.branches));
        match (self.random.u8(..16), checkpoint, other) {
            (0..=2, Some(checkpoint), _) => Step::Rollback(checkpoint),
            (0..=3, ..) => Step::Checkpoint(format!("at-{}", self.serial)),
            (4..=7, _, Some(other)) => {
                let ways = [
                    "--replace",
                    "--replace",
                    "--replace --dry-run",
                    "--path files --prefer source",
                ];
                Step::Promote(other, ways[self.random.usize(..ways.len())])
            }
            (4..=8, ..) => Step::Fork(format!("fork-{}", self.serial)),
            (9, ..) => Step::Exec,
            (10, ..) => Step::Suspend,
            (11 | 12, ..) => Step::Takeover,
            (13, ..) if self.random.bool() => Step::StopMachine,
            (13, ..) => Step::Exec,
            _ => Step::StopDaemon,
        }
    }

    fn command(&self, host: usize, branch: &str, step: &Step) -> Vec<String> {
        let line = match step {
            Step::Checkpoint(name) => format!("checkpoint app/{branch} {name}"),
            Step::Fork(name) => format!("branch app/{branch} {name}"),
            Step::Rollback(to) => format!("rollback app/{branch} {to}"),
            Step::Promote(source, way) => format!("promote app/{source} --into {branch} {way}"),
            Step::Exec => return self.ask(host, branch, None),
            Step::Suspend => format!("vm suspend app/{branch}"),
            Step::Takeover => format!("takeover app/{branch}"),
            Step::StopMachine => format!("vm stop app/{branch}"),
            Step::StopDaemon => "stop".into(),
        };
        line.split(' ').map(String::from).collect()
    }

    /// The command that prints a guest's secret, its count and its note, and may leave a new note.
    fn ask(&self, host: usize, branch: &str, note: Option<u32>) -> Vec<String> {
        let mut words = Vec::from(["vm", "exec", &format!("app/{branch}"), "--"].map(String::from));
        if self.hosts[host].has_stand_in() {
            words.extend(["note".into()].into_iter().chain(note.map(|note| note.to_string())));
        } else {
            let write = note.map(|note| format!("echo {note} >/note")).unwrap_or_default();
            let script = format!(
                "if ! test -p /dev/shm/ask; then {WITNESS}\n fi; echo >/dev/shm/ask
                 echo $(cat /dev/shm/answer) $(cat /note 2>/dev/null || echo 0); {write}"
            );
            words.extend(["sh".into(), "-ec".into(), script]);
        }
        words
    }

    fn under(&self, fault: Fault, host: usize, command: &[String]) -> Outcome {
        let (host, proxy) = (&self.hosts[host], &self.proxy);
        let mut lasts = OUTAGE;
        match fault {
            Fault::BucketFails(mut passed) => proxy.set_rule(move |_| {
                let left = passed.checked_sub(1);
                passed = left.unwrap_or(0);
                // A client does not try this one again.
                left.map_or(Fate::Answer(403), |_| Fate::Pass)
            }),
            Fault::BucketHangs => {
                proxy.set_hung(true);
                lasts = HANG;
            }
            Fault::QuotaIsFull => drop(host.ok("set app quota=1")),
            Fault::Kill(delay) => lasts = delay,
            Fault::None => {}
        }
        let daemon = Pid::from_raw(host.pid().cast_signed()).unwrap();
        let daemon = pidfd_open(daemon, PidfdFlags::empty()).unwrap();
        let (done, ended) = mpsc::channel::<()>();
        thread::scope(|scope| {
            scope.spawn(move || {
                let _ = ended.recv_timeout(lasts);
                proxy.set_rule(|_| Fate::Pass);
                proxy.set_hung(false);
                if let Fault::Kill(_) = fault {
                    // It may have stopped meanwhile.
                    let _ = pidfd_send_signal(&daemon, Signal::KILL);
                    let ended = || poll(&mut [PollFd::new(&daemon, PollFlags::IN)], None);
                    rustix::io::retry_on_intr(ended).unwrap();
                }
            });
            let outcome = host.run_and_start(command);
            drop(done);
            outcome
        })
    }

    /// Changes the model as a step that succeeds does.
    fn follow(&mut self, branch: &str, step: &Step) {
        let mut reference = self.branches[branch].clone();
        match step {
            Step::Checkpoint(name) => {
                drop(self.checkpoints.insert(name.clone(), reference.clone()))
            }
            Step::Fork(name) => drop(self.branches.insert(name.clone(), reference.clone())),
            Step::Rollback(to) => reference = self.checkpoints[to].clone(),
            Step::Promote(source, "--replace") => reference = self.branches[source].clone(),
            Step::StopMachine => reference.guests.iter_mut().for_each(|guest| guest.memory = None),
            _ => {}
        }
        self.branches.insert(branch.into(), reference);
    }

    fn follow_exec(&mut self, branch: &str, outcome: &Outcome, was_killed: bool) {
        let unchanged = self.branches[branch].guests.clone();
        if !outcome.stdout.is_empty() {
            self.hear(branch, &outcome.stdout);
        }
        // The daemon may have died before it had synced that the machine was awake.
        if was_killed && outcome.status != 0 {
            self.branches.get_mut(branch).unwrap().guests.extend(unchanged);
        }
    }

    /// Returns the branch that keeps a machine which ran.
    fn follow_takeover(&mut self, branch: &str, ran: bool, succeeded: bool) -> Option<String> {
        let old = self.branches[branch].clone();
        let known = self.states(old.host);
        let new = 1 - old.host;
        // One that fails may have reached the bucket all the same.
        self.hosts[new].ok("sync");
        let published = self.hosts[new].api("GET", &format!("/v1/volumes/app/refs/{branch}"), "").1;
        if published["published"]["followed"] == true {
            assert!(!succeeded);
            return None;
        }
        eventually("the old host follows", || self.hosts[old.host].run("sync").status == 0);
        let taken = self.branches.get_mut(branch).unwrap();
        taken.host = new;
        if !ran {
            return None;
        }
        taken.guests.iter_mut().for_each(|guest| guest.memory = None);
        let notices = self.hosts[old.host].json("remote show")["volumes"][0]["notices"].clone();
        let rescue = notices[0].as_str().unwrap().rsplit_once("app/").unwrap().1.to_owned();
        assert!(rescue.starts_with(branch) && known.contains_key(branch), "{notices}");
        assert_eq!(self.states(old.host)[&rescue], "suspended");
        self.branches.insert(rescue.clone(), old);
        Some(rescue)
    }

    fn allow_cold_boot(&mut self, branch: &str) {
        if let Some(Reference { guests, .. }) = self.branches.get_mut(branch) {
            guests.extend(guests.clone().into_iter().map(|guest| Guest { memory: None, ..guest }));
        }
    }

    /// Asks a guest, and gives it a new note.
    fn check(&mut self, branch: &str) {
        self.serial += 1;
        let host = self.branches[branch].host;
        self.story.push(format!("check {branch}, and note {}", self.serial));
        let answer = self.hosts[host].ok(&self.ask(host, branch, Some(self.serial))[..]);
        self.hear(branch, &answer);
        self.branches.get_mut(branch).unwrap().guests[0].note = self.serial;
    }

    /// The counter has gone on by one, or else has begun anew where the model allows a cold boot.
    fn hear(&mut self, branch: &str, answer: &str) {
        let [secret, count, note] = answer.split_whitespace().collect::<Vec<_>>()[..] else {
            panic!("{branch} answers {answer:?}");
        };
        let (secret, count, note) =
            (secret.to_owned(), count.parse().unwrap(), note.parse().unwrap());
        let was = Guest { memory: (count > 1).then(|| (secret.clone(), count - 1)), note };
        let guests = &mut self.branches.get_mut(branch).unwrap().guests;
        assert!(guests.contains(&was), "{branch} was {was:?}, and should have been of {guests:?}");
        *guests = vec![Guest { memory: Some((secret, count)), note }];
    }

    /// Brings the other host up to date with `owner`, and returns it.
    fn sync_both(&self, owner: usize) -> usize {
        self.hosts[owner].ok("sync");
        self.hosts[1 - owner].ok("sync");
        let mut seen = self.listed(1 - owner);
        seen.retain(|name, _| self.branches.get(name).is_some_and(|it| it.host == owner));
        let own = self.states(owner);
        assert!(
            seen.iter().all(|(name, (state, _))| own[name] == *state),
            "{seen:?} is not {own:?}"
        );
        1 - owner
    }

    /// The state of each machine that a host lists, and whether it runs elsewhere.
    fn listed(&self, host: usize) -> BTreeMap<String, (String, bool)> {
        let machines = self.hosts[host].json("vm list app");
        let entry = |machine: &serde_json::Value| {
            let [name, state] =
                ["name", "state"].map(|key| machine[key].as_str().unwrap().to_owned());
            (name, (state, machine["host"].is_string()))
        };
        machines.as_array().unwrap().iter().map(entry).collect()
    }

    /// The state of each machine on a host, but for those that the model gives to the other.
    fn states(&self, host: usize) -> BTreeMap<String, String> {
        let is_own = |name: &String| self.branches.get(name).is_none_or(|it| it.host == host);
        let here =
            self.listed(host).into_iter().filter(|(name, (_, is_away))| is_own(name) && !is_away);
        here.map(|(name, (state, _))| (name, state)).collect()
    }

    fn trim(&mut self) {
        while self.branches.len() > BRANCHES_MAX {
            let name = self.branches.keys().find(|name| *name != "main").unwrap().clone();
            self.hosts[self.branches.remove(&name).unwrap().host].ok(format!("delete app/{name}"));
        }
    }
}
