//! What a thread that is neither working nor runnable is waiting for.

use super::Metric;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Wait {
    Lock,
    Timer,
    Disk,
    Pipe,
    Network,
    Child,
    Device,
    Stopped,
    Unknown,
    /// It is on a CPU, but only waits there.
    Spin,
}

impl Wait {
    pub const ALL: [Wait; 10] = [
        Wait::Lock,
        Wait::Timer,
        Wait::Disk,
        Wait::Pipe,
        Wait::Network,
        Wait::Child,
        Wait::Device,
        Wait::Stopped,
        Wait::Unknown,
        Wait::Spin,
    ];

    pub fn metric(self) -> Metric {
        match self {
            Wait::Lock => Metric::WaitLock,
            Wait::Timer => Metric::WaitTimer,
            Wait::Disk => Metric::WaitDisk,
            Wait::Pipe => Metric::WaitPipe,
            Wait::Network => Metric::WaitNetwork,
            Wait::Child => Metric::WaitChild,
            Wait::Device => Metric::WaitDevice,
            Wait::Stopped => Metric::WaitStopped,
            Wait::Unknown => Metric::WaitUnknown,
            Wait::Spin => Metric::WaitSpin,
        }
    }

    pub fn of(metric: Metric) -> Option<Wait> {
        let asleep = Wait::ALL[..Wait::Spin as usize].get(usize::from(metric.0.checked_sub(Metric::WaitLock.0)?));
        asleep.copied().or((metric == Metric::WaitSpin).then_some(Wait::Spin))
    }

    pub fn name(self) -> &'static str {
        &self.metric().name()["wait.".len()..]
    }
}
