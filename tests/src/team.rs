//! Hosts in network namespaces. They reach each other at full speed, and their bucket over 100 Mbit/s and 20 ms. It needs root.

use std::fs::{File, read_link};
use std::os::fd::AsFd;
use std::process::{Child, Stdio};
use std::time::Duration;

use rustix::thread::move_into_link_name_space;

use crate::{Bucket, Outcome, Proxy, Ramet, eventually};

const HUB: &str = "198.51.100.1";
const SHAPE: &str = "root tbf rate 100mbit burst 128k latency 100ms";

/// The calling thread is in the bucket's namespace for as long as this lives.
pub struct Team {
    /// The bucket.
    pub bucket: Bucket,
    /// The processes that keep the namespaces, the bucket's first.
    keepers: Vec<Child>,
    outside: File,
    _home: Ramet,
}

fn new_namespace(home: &Ramet) -> Child {
    let keeper =
        home.program("unshare").args(["--net", "cat"]).stdin(Stdio::piped()).spawn().unwrap();
    let [theirs, ours] =
        [&*keeper.id().to_string(), "thread-self"].map(|who| format!("/proc/{who}/ns/net"));
    eventually("there is a namespace, which takes root", || {
        read_link(&theirs).is_ok_and(|theirs| theirs != read_link(&ours).unwrap())
    });
    keeper
}

impl Team {
    /// With no host yet.
    pub fn start(deadline: Duration) -> Self {
        let home = Ramet::with_deadline(deadline);
        let (outside, hub) =
            (File::open("/proc/thread-self/ns/net").unwrap(), new_namespace(&home));
        let inside = File::open(format!("/proc/{}/ns/net", hub.id())).unwrap();
        move_into_link_name_space(inside.as_fd(), None).unwrap();
        let links = "ip link set lo up; for name in slow fast; do ip link add name $name up type bridge; done";
        home.sh(
            "",
            &format!(
                "{links}; ip address add {HUB}/24 dev slow; ip address add 203.0.113.1/24 dev fast"
            ),
        );
        let mut bucket = Bucket::start(deadline);
        bucket.proxy = Proxy::start_on(HUB, bucket.minio.address);
        bucket.proxy.set_delay(Duration::from_millis(20));
        Self { bucket, keepers: vec![hub], outside, _home: home }
    }

    /// Starts a store's daemon in a namespace of its own, advertised, and sets its remote.
    pub fn join(&mut self, ramet: &Ramet) {
        let (keeper, number) = (new_namespace(ramet), self.keepers.len() + 1);
        let script = format!(
            "inside() {{ nsenter -n -t {pid} \"$@\"; }}
             inside ip link set lo up
             for link in slow:198.51.100 fast:203.0.113; do
                 name=${{link%:*}}
                 ip link add name ${{name}}{number} type veth peer name $name netns {pid}; ip link set ${{name}}{number} master $name up
                 inside ip address add ${{link#*:}}.{number}/24 dev $name; inside ip link set $name up
             done
             tc qdisc add dev slow{number} {SHAPE}; inside tc qdisc add dev slow {SHAPE}
             own=203.0.113.{number}:7264
             inside ramet --store $PWD/store serve --detach --no-tls --listen $own --advertise http://$own",
            pid = keeper.id()
        );
        self.keepers.push(keeper);
        ramet.sh("", &script);
        self.bucket.run(ramet, "remote set s3://team/hosts").ok();
    }

    /// Starts the daemon of the host that has joined at this place again, after it has ended.
    pub fn restart(&self, host: usize, ramet: &Ramet) {
        let keeper = self.keepers[host + 1].id();
        ramet.sh("", &format!("nsenter -n -t {keeper} ramet --store $PWD/store serve --detach"));
    }

    /// Pulls or plugs the cable between the other hosts and the one that has joined at this place, from 0.
    pub fn set_connected(&self, host: usize, is_connected: bool) {
        let (link, state) = (format!("fast{}", host + 2), if is_connected { "up" } else { "down" });
        Outcome::of(self.bucket.home.program("ip").args(["link", "set", &link, state])).ok();
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        move_into_link_name_space(self.outside.as_fd(), None).unwrap();
        // Waiting closes their standard input.
        self.keepers.iter_mut().for_each(|keeper| drop(keeper.wait()));
    }
}
