//! Writes a family's figures into `docs/performance.md`, between its marks, and draws their ratios.

use std::fmt::Write;
use std::fs;
use std::process::Command;

use ramet_tests::Outcome;

use crate::report::Row;

const PAGE: &str = "docs/performance.md";

/// The chart's axis runs from this many times better than the peer to as many times worse.
const AXIS_LIMIT: f64 = 32.0;

pub fn write(family: &str, about: &str, rows: &[Row]) {
    let (start, end) =
        (format!("<!-- bench {family} -->\n"), format!("<!-- /bench {family} -->\n"));
    let mut page = fs::read_to_string(PAGE).expect("record from the repository's root");
    if !page.contains(&start) {
        write!(page, "\n## {family}: {about}\n\n{start}{end}").unwrap();
    }
    let from = page.find(&start).unwrap() + start.len();
    let to = page.find(&end).expect("the table's closing mark is missing");
    let image = format!("![The table's ratios](charts/{family}.svg)");
    let source = format!("`tests/bench {family}` on {}.", machine());
    page.replace_range(from..to, &format!("\n{}\n{image}\n\n{source}\n\n", table(rows)));
    fs::write(PAGE, page).unwrap();
    fs::create_dir_all("docs/charts").unwrap();
    fs::write(format!("docs/charts/{family}.svg"), chart(rows)).unwrap();
}

fn machine() -> String {
    let script = r#"cpu=$(sed -n 's/^model name[^:]*: //p' /proc/cpuinfo | head -1)
        disk=$(df --output=fstype "${TMPDIR:-/tmp}" | tail -1)
        printf %s "$(date -u +%F): $(nproc) cores of $cpu, Linux $(uname -r | cut -d. -f1,2), $disk""#;
    Outcome::of(Command::new("sh").args(["-c", script])).ok()
}

fn table(rows: &[Row]) -> String {
    let mut text = "| Work | Ramet | Peer | Its figure | Ratio | Target |\n".to_owned();
    text.push_str("|---|--:|---|--:|--:|---|\n");
    for row in rows {
        let (what, peer) = (row.what.replace('|', r"\|"), row.peer.replace('|', r"\|"));
        let (ratio, verdict) = (row.ratio_text(), row.verdict());
        let (ours, theirs) = (row.ours, row.theirs);
        writeln!(text, "| {what} | {ours} | {peer} | {theirs} | {ratio} | {verdict} |").unwrap();
    }
    text
}

/// A bar for each row on a logarithmic axis: to the left of 1 where Ramet needs less than its peer.
fn chart(rows: &[Row]) -> String {
    let (bottom, middle) = (rows.len() * 20 + 10, 690.0);
    let x_of = |ratio: f64| middle + 130.0 * ratio.log(AXIS_LIMIT).clamp(-1.0, 1.0);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 880 {}' font-family='sans-serif' font-size='12'>\n\
         <rect width='100%' height='100%' fill='white'/>\n",
        bottom + 22
    );
    for (ratio, label) in
        [(1.0 / 16.0, "1/16"), (0.25, "1/4"), (1.0, "peer"), (4.0, "4"), (16.0, "16")]
    {
        let (x, y) = (x_of(ratio), bottom + 14);
        writeln!(svg, "<path d='M{x:.0} 4V{bottom}' stroke='#ccc'/>").unwrap();
        writeln!(svg, "<text x='{x:.0}' y='{y}' text-anchor='middle' fill='#555'>{label}</text>")
            .unwrap();
    }
    for (index, row) in rows.iter().enumerate() {
        let (y, baseline, x) = (index * 20 + 16, index * 20 + 20, x_of(row.ratio()));
        let label =
            format!("{} / {}", row.what, row.peer).replace('&', "&amp;").replace('<', "&lt;");
        let (colour, anchor, beside) =
            if x < middle { ("#2a7ab0", "end", x - 4.0) } else { ("#c8722a", "start", x + 4.0) };
        writeln!(svg, "<text x='8' y='{baseline}'>{label}</text>").unwrap();
        writeln!(svg, "<path d='M{middle} {y}H{x:.1}' stroke='{colour}' stroke-width='13'/>")
            .unwrap();
        let ratio = row.ratio_text();
        writeln!(svg, "<text x='{beside:.0}' y='{baseline}' text-anchor='{anchor}'>{ratio}</text>")
            .unwrap();
    }
    svg + "</svg>\n"
}
