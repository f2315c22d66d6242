use devd_core::Device;

use super::*;

const TEST_TIMEOUT: Duration = Duration::from_mins(1);

/// Reports the start of each run, and then as many GPUs as it is sent.
struct GatedProbe {
    started: mpsc::Sender<()>,
    gpu_counts: mpsc::Receiver<usize>,
}

impl Probe for GatedProbe {
    fn name(&self) -> String {
        "gated".into()
    }

    fn probe(&mut self) -> Result<ProbeOutput, ProbeError> {
        let _ = self.started.send(());
        let devices = vec![Device::new("GPU"); self.gpu_counts.recv().unwrap_or(0)];
        Ok(ProbeOutput { devices, ..ProbeOutput::default() })
    }
}

async fn start_gated_sampler(
    timeout: Option<Duration>,
) -> (Arc<Sampler>, mpsc::Receiver<()>, mpsc::Sender<usize>) {
    let ((started, run_starts), (gate, gpu_counts)) = (mpsc::channel(), mpsc::channel());
    let assembler = Assembler::new(vec!["gated".into()], Vec::new());
    let probe = Box::new(GatedProbe { started, gpu_counts });
    let sampler = Sampler::with_probes(vec![probe], assembler, timeout);
    gate.send(8).unwrap();
    run_starts.recv_timeout(TEST_TIMEOUT).unwrap();
    assert_eq!(sampler.wait_for_refresh(1, None).await.pending_probes, []);
    (sampler, run_starts, gate)
}

#[tokio::test]
async fn a_run_that_started_earlier_does_not_complete_a_refresh_and_later_refreshes_share_one() {
    let (sampler, run_starts, gate) = start_gated_sampler(Some(TEST_TIMEOUT)).await;
    let first = sampler.request_refresh();
    run_starts.recv_timeout(TEST_TIMEOUT).unwrap();
    let later: Vec<u64> = (0..100).map(|_| sampler.request_refresh()).collect();

    gate.send(8).unwrap();
    assert_eq!(sampler.wait_for_refresh(first, None).await.pending_probes, []);
    let pending = sampler.wait_for_refresh(later[0], Some(Instant::now())).await.pending_probes;
    assert_eq!(pending, [PendingProbe { name: "gated".into(), has_own_timeout: true }]);

    gate.send(7).unwrap();
    let status = sampler.wait_for_refresh(later[99], None).await;
    assert_eq!(status.snapshot.inventory.devices.len(), 7);
    assert_eq!(run_starts.try_iter().count(), 1);
}

#[tokio::test]
async fn a_stuck_probe_completes_a_refresh_as_a_problem() {
    let (sampler, run_starts, _gate) = start_gated_sampler(Some(TEST_TIMEOUT)).await;
    let refresh_id = sampler.request_refresh();
    run_starts.recv_timeout(TEST_TIMEOUT).unwrap();
    tokio::time::pause();
    let status = sampler.wait_for_refresh(refresh_id, None).await;
    assert!(status.snapshot.inventory.problems[0].contains("probe stuck"));
}

#[tokio::test]
async fn a_check_may_wait_beyond_the_default_timeout_of_a_probe() {
    let (sampler, run_starts, gate) = start_gated_sampler(None).await;
    let refresh_id = sampler.request_refresh();
    run_starts.recv_timeout(TEST_TIMEOUT).unwrap();
    tokio::time::pause();
    let deadline = Instant::now() + 2 * DEFAULT_PROBE_TIMEOUT;
    assert_eq!(sampler.wait_for_refresh(refresh_id, Some(deadline)).await.pending_probes.len(), 1);
    tokio::time::resume();

    gate.send(7).unwrap();
    let status = sampler.wait_for_refresh(refresh_id, Some(Instant::now() + TEST_TIMEOUT)).await;
    let inventory = status.snapshot.inventory;
    assert_eq!((inventory.devices.len(), inventory.problems.len()), (7, 0));
}
