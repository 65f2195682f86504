//! A fork of a running guest on another host: straight from its own, and by way of the bucket.

use std::time::Duration;

use ramet_tests::{Ramet, Team};

use crate::measure::{medians, time};
use crate::report::{Report, Target};

const DEADLINE: Duration = Duration::from_secs(3600);

pub fn run(report: &mut Report) {
    let (mut team, [near, far]) = (Team::start(DEADLINE), [DEADLINE; 2].map(Ramet::with_deadline));
    team.join(&near);
    team.join(&far);
    near.sh("", "ramet create app; ramet vm create app --memory 512M; ramet vm exec app -- sh -ec 'mkdir /held; mount -t tmpfs -o size=300M held /held'");
    let [local, direct, by_bucket] = medians(3, |contestant, round| {
        let word = format!("word-{contestant}-{round}");
        near.sh("", "ramet checkpoint app; ramet sync");
        far.ok("sync");
        // The guest's memory is stored, and so can be published, only once a fork or a checkpoint begins.
        let fill =
            format!("head -c 268435456 /dev/urandom > /held/random; echo {word} > /held/word");
        near.ok(["vm", "exec", "app", "--", "sh", "-ec", &fill]);
        let host = if contestant == 0 { &near } else { &far };
        let took = time(|| {
            if contestant == 2 {
                near.sh("", &format!("ramet checkpoint app {word}; ramet sync"));
                far.sh("", &format!("ramet sync; ramet branch app/{word} child"));
            } else {
                host.ok("branch app/main child");
            }
            assert_eq!(host.ok("vm exec app/child -- cat /held/word").trim(), word);
        });
        host.sh("", "ramet delete app/child; ramet sync");
        took
    });
    let what = "fork a guest with 256 MiB unpublished, to its first answer on a second host";
    report.row(what, direct, "on its own host", local, Target::Ratio(3.0));
    report.row("the same", direct, "by way of the bucket", by_bucket, Target::Ratio(0.1));
}
