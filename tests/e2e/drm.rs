//! AMD and Intel GPUs, on a tree laid out as the kernel's DRM documentation describes.

use dropoff::model::{Batch, Gpu, Id, Kind, Metric, Reading, SECOND, WHOLE};
use dropoff::sample::Roots;
use dropoff::sample::gpu::DrmSampler;

use crate::support::*;

#[test]
fn load_and_memory_come_from_sysfs_or_else_from_the_clients() {
    let sandbox = Sandbox::new();
    let write = |name: String, text: String| {
        std::fs::create_dir_all(sandbox.path(&name).parent().unwrap()).unwrap();
        sandbox.write(&name, text);
    };
    for (card, driver) in ["amdgpu", "i915", "xe", "nvidia"].into_iter().enumerate() {
        write(
            format!("sys/class/drm/card{card}/device/uevent"),
            format!("DRIVER={driver}\nPCI_SLOT_NAME=0000:0{card}:00.0\n"),
        );
    }
    for (name, value) in [("gpu_busy_percent", 73), ("mem_info_vram_used", 4096), ("mem_info_vram_total", 8192)] {
        write(format!("sys/class/drm/card0/device/{name}"), format!("{value}\n"));
    }
    std::fs::create_dir_all(sandbox.path("proc/7/fd")).unwrap();
    (3..6).for_each(|number| {
        std::os::unix::fs::symlink("/dev/dri/renderD128", sandbox.path(&format!("proc/7/fd/{number}"))).unwrap()
    });
    let (mut sampler, mut out) = (DrmSampler::new(Roots::at(sandbox.path("")), Default::default()), Batch::default());
    for second in 1..=2 {
        let i915 = format!(
            "drm-driver:\ti915\ndrm-pdev:\t0000:01:00.0\ndrm-client-id:\t9\ndrm-engine-render:\t{} ns\ndrm-engine-video:\t{} ns\ndrm-engine-capacity-video:\t2\ndrm-resident-system0:\t3 MiB\n",
            second * SECOND / 2,
            second * SECOND * 3 / 4
        );
        // The same client through two descriptors counts once.
        (3..5).for_each(|number| write(format!("proc/7/fdinfo/{number}"), i915.clone()));
        write(
            "proc/7/fdinfo/5".to_owned(),
            format!(
                "drm-driver:\txe\ndrm-pdev:\t0000:02:00.0\ndrm-client-id:\t9\ndrm-cycles-ccs:\t{}\ndrm-total-cycles-ccs:\t{}\ndrm-resident-gtt:\t192 KiB\ndrm-resident-vram0:\t8 KiB\n",
                second * 25,
                second * 100
            ),
        );
        sampler.sample(second * SECOND, &mut out);
    }
    let gpus: Vec<Id> = out
        .0
        .iter()
        .filter_map(
            |reading| if let Reading::Define(id, subject) = reading { Gpu::of(subject).map(|_| *id) } else { None },
        )
        .collect();
    let last = |id: Id, metric| {
        out.0.iter().rev().find_map(|reading| {
            if let Reading::Set(key, value) = reading { value.filter(|_| *key == id.key(metric)) } else { None }
        })
    };
    let figures: Vec<_> = gpus
        .iter()
        .map(|&id| (last(id, Metric::Utilization).unwrap() * 100 / WHOLE, last(id, Metric::Memory).unwrap()))
        .collect();
    assert_eq!(figures, [(73, 4096), (50, 3 << 20), (25, 8 << 10)]);
}
