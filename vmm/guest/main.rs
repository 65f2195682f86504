//! The guest agent: process 1 of every machine. It mounts the root disk, dials the host, and serves
//! its requests. It is linked statically and lives in the initramfs, so an image needs nothing of ours.

mod boot;
mod channel;
mod direct;
mod dns;
mod errand;
mod exec;
mod foresight;
mod job;
mod ports;
mod proxy;
mod relay;
mod stale;
mod sys;
mod trust;
#[path = "../../fs/src/disk/trust.rs"]
mod trust_stores;
mod tun;
mod watchers;
#[expect(dead_code, unused_imports, reason = "the host uses the rest")]
#[path = "../src/wire/mod.rs"]
mod wire;
mod workload;

use std::io::{self, BufReader};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use wire::{Control, Event, Mux, Request, Side, Stream, Tag, ability};

struct Agent {
    workload: workload::Workload,
    jobs: job::Jobs,
    mounts: relay::Mounts,
    trust: trust::Trust,
    abilities: u64,
    /// The arrival of the newest `Freeze` or `Wake` that has had an effect.
    newest_switch: Mutex<u64>,
}

fn main() {
    if std::process::id() != 1 {
        errand::main();
    }
    println!("{}", wire::BANNER);
    // When process 1 ends the kernel panics and the hypervisor exits. The host then shows this line.
    let Err(error) = run();
    println!("ramet: {error}");
}

fn run() -> io::Result<std::convert::Infallible> {
    boot::enter_root_disk()?;
    let mux = Mux::new(Side::Guest);
    proxy::start(mux.clone()).map_err(context("offer the proxy"))?;
    let network = tun::start(mux.clone()).inspect_err(|error| {
        println!("programs get the proxy's variables, and no network: {error}")
    });
    let agent = Arc::new(Agent {
        workload: workload::Workload::new()?,
        jobs: job::Jobs::default(),
        trust: trust::Trust::default(),
        abilities: ability::JOBS | ability::PORTS | network.map_or(0, |()| ability::NETWORK),
        mounts: relay::Mounts::default(),
        newest_switch: Mutex::default(),
    });
    thread::spawn({
        let agent = agent.clone();
        move || agent.workload.reap()
    });
    let mut arrival = 0;
    loop {
        let connection = channel::dial()?;
        let mut reader = BufReader::with_capacity(128 << 10, &connection);
        // A snapshot resets a vsock connection, so its end is no news: dial again.
        while let Ok(event) = mux.read(&mut reader) {
            match event {
                Event::Control(Control::Hello { fresh, .. }) => {
                    if fresh {
                        mux.forget_streams();
                    }
                    let _ = mux.attach(Box::new(connection.try_clone()?), wire::VERSION, fresh);
                }
                Event::Control(Control::Park) => drop(mux.park()),
                Event::Opened(request, stream) => {
                    arrival += 1;
                    let agent = agent.clone();
                    // With no thread to be had the stream closes, which the host reports.
                    let _ = thread::Builder::new()
                        .spawn(move || agent.answer(request, arrival, &Arc::new(stream)));
                }
            }
        }
        let _ = mux.park();
    }
}

impl Agent {
    /// `arrival` counts the requests in the order that the host sent them.
    fn answer(&self, request: Request, arrival: u64, stream: &Arc<Stream>) {
        if let Err(error) = self.serve(request, arrival, stream) {
            let _ = stream.send(Tag::Failed, error.to_string().as_bytes());
        }
    }

    fn serve(&self, request: Request, arrival: u64, stream: &Arc<Stream>) -> io::Result<()> {
        match request {
            Request::Exec(command) => {
                self.trust.renew();
                return exec::run(&self.workload, &self.jobs, &command, stream);
            }
            Request::Jobs => return self.jobs.list(stream),
            Request::Attach { job, follow, from_now } => {
                return self.jobs.get(job)?.attach(stream, follow, from_now);
            }
            Request::Input(job, input) => self.jobs.get(job)?.give(&input)?,
            Request::Signal { job, signal } => {
                self.jobs.get(job)?.signal(signal.try_into().map_err(io::Error::other)?)
            }
            Request::Dial { port } => return ports::dial(port, stream),
            Request::Grow { bytes } => {
                sys::grow_root_disk(bytes).map_err(context("grow the root disk"))?
            }
            Request::Mount { directory, read_only } => {
                return self.mounts.attach(&directory, read_only, stream);
            }
            Request::Wake { time_ns, entropy, host_name, certificate } => {
                let _turn = self.take_turn(arrival)?;
                sys::set_clock(time_ns)?;
                sys::reseed(&entropy)?;
                sys::set_host_name(&host_name)?;
                self.trust.set(certificate);
                self.mounts.release();
                self.workload.set_frozen(false)?;
            }
            Request::Freeze => {
                self.take_turn(arrival).and_then(|_turn| self.workload.set_frozen(true))?;
                // So that the disk of a checkpoint is of use without its memory too.
                sys::sync_root_disk()?;
                self.take_turn(arrival).map(|_turn| self.mounts.hold())?;
                self.mounts.drain();
            }
            Request::Forget { directory } => self.mounts.forget(&directory)?,
            Request::Ping => return stream.send_number(Tag::Done, self.abilities),
            Request::Connect | Request::Reach { .. } => {
                return Err(io::ErrorKind::Unsupported.into());
            }
            Request::Sync => sys::sync(),
            Request::Shutdown => {
                self.workload.end();
                sys::sync();
                sys::mount("", "/", "", sys::MS_REMOUNT | sys::MS_RDONLY, "")?;
            }
            Request::Kill { pid } => self.jobs.kill_process(pid),
        }
        stream.send_number(Tag::Done, 0)
    }

    /// The host gives up on a slow `Freeze` or `Wake`, and sends the other. The older must not undo the newer.
    fn take_turn(&self, arrival: u64) -> io::Result<MutexGuard<'_, u64>> {
        let mut newest = lock(&self.newest_switch);
        if *newest > arrival {
            return Err(io::Error::other("a later request has overtaken this one"));
        }
        *newest = arrival;
        Ok(newest)
    }
}

/// A panic aborts the agent, so no lock is ever poisoned.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Adds what was being done to an error.
fn context(what: impl std::fmt::Display) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("cannot {what}: {error}"))
}
