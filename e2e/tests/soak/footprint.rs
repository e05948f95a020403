//! The memory and the open files of a pod's process, over time.

use tiptoe_e2e::command::Run;
use tiptoe_e2e::kube::lab;

/// Prints the PID, the anonymous memory in KiB and the count of open files of the tiptoe process in the pod `$1`.
const MEASURE: &str = r#"
    for pid in $(pgrep -f '^tiptoe'); do
      if grep -qsz "^HOSTNAME=$1$" "/proc/$pid/environ"; then
        echo "$pid" "$(awk '/^RssAnon/ { print $2 }' "/proc/$pid/status")" "$(ls "/proc/$pid/fd" | wc -l)"
      fi
    done"#;

/// Samples of one process, which must not be restarted between them.
pub struct Footprint {
    pod: String,
    pid: Option<u64>,
    memory_kib: Vec<u64>,
    open_files: Vec<u64>,
}

/// The medians of the second and of the last sixth of some samples. The first sixth is for warming up.
struct Trend {
    early: u64,
    late: u64,
}

impl Trend {
    fn of(samples: &[u64]) -> Self {
        let sixth = samples.len() / 6;
        Self { early: median(&samples[sixth..2 * sixth]), late: median(&samples[samples.len() - sixth..]) }
    }
}

fn median(samples: &[u64]) -> u64 {
    let mut sorted = samples.to_vec();
    sorted.sort_unstable();
    sorted[sorted.len() / 2]
}

impl Footprint {
    pub fn of(pod: &str) -> Self {
        Self { pod: pod.to_owned(), pid: None, memory_kib: Vec::new(), open_files: Vec::new() }
    }

    pub fn sample(&mut self) {
        let text = lab(&["node", "n1", "sh", "-c", MEASURE, "sh", &self.pod]).text();
        let figures: Vec<u64> = text.split_whitespace().map(|figure| figure.parse().unwrap()).collect();
        let [pid, memory_kib, open_files] = figures[..] else { panic!("{} has no one process: {text}", self.pod) };
        assert_eq!(*self.pid.get_or_insert(pid), pid, "{} was restarted", self.pod);
        self.memory_kib.push(memory_kib);
        self.open_files.push(open_files);
    }

    /// Whether memory has grown by no more than a quarter and 2 MiB, and the open files by no more than 8.
    pub fn is_flat(&self) -> bool {
        let Trend { early: early_kib, late: late_kib } = Trend::of(&self.memory_kib);
        let Trend { early: early_files, late: late_files } = Trend::of(&self.open_files);
        println!("{}: {early_kib} then {late_kib} KiB, {early_files} then {late_files} open files", self.pod);

        late_kib <= early_kib + early_kib / 4 + 2048 && late_files <= early_files + 8
    }
}
