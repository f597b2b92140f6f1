//! One GPU's figures. Any of them may be missing, and a missing one is never a zero.

use nvml_wrapper::Device;
use nvml_wrapper::bitmasks::device::ThrottleReasons as Reasons;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};

use crate::model::{Metric, WHOLE, throttle_shares};

pub type Fields = [(Metric, Option<u64>); 14];

/// Used, total and reserved bytes.
type Memory = (u64, u64, Option<u64>);

#[derive(Default)]
struct Raw {
    utilization: Option<(u32, u32)>,
    memory: Option<Memory>,
    clocks: [Option<u32>; 3],
    power: [Option<u32>; 2],
    temperature: Option<u32>,
    reasons: Option<Reasons>,
}

pub fn unknown() -> Fields {
    convert(Raw::default())
}

/// The figures, and whether the GPU turned out to be lost.
pub fn read_fields(device: &Device<'_>) -> (Fields, bool) {
    let lost = std::cell::Cell::new(false);
    let notice = |error: &NvmlError| lost.set(lost.get() || super::is_lost(error));
    let number = |result: Result<u32, NvmlError>| result.inspect_err(notice).ok();
    let raw = Raw {
        utilization: device.utilization_rates().inspect_err(notice).ok().map(|rates| (rates.gpu, rates.memory)),
        memory: memory(device).inspect_err(notice).ok(),
        clocks: [device.clock_info(Clock::SM), device.max_clock_info(Clock::SM), device.clock_info(Clock::Memory)]
            .map(number),
        power: [device.power_usage(), device.enforced_power_limit()].map(number),
        temperature: number(device.temperature(TemperatureSensor::Gpu)),
        reasons: device.current_throttle_reasons().inspect_err(notice).ok(),
    };
    (convert(raw), lost.get())
}

fn memory(device: &Device<'_>) -> Result<Memory, NvmlError> {
    match device.memory_info() {
        Ok(memory) => Ok((memory.used, memory.total, Some(memory.reserved))),
        Err(NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound) => {
            let first_version = nvml_sym(device.nvml().lib().nvmlDeviceGetMemoryInfo.as_ref())?;
            // SAFETY: the handle is alive, and the record is three integers that the call fills in.
            let memory = unsafe {
                let mut memory = std::mem::zeroed();
                nvml_try(first_version(device.handle(), &mut memory)).map(|()| memory)
            }?;
            Ok((memory.used, memory.total, None))
        }
        Err(other) => Err(other),
    }
}

fn convert(raw: Raw) -> Fields {
    // Some drivers answer with all ones instead of an error, and with 0 for a limit that they do not know.
    let value = |value: Option<u32>| value.filter(|&value| value != u32::MAX).map(u64::from);
    let limit = |limit: Option<u32>| value(limit).filter(|&limit| limit > 0);
    let bytes = |bytes: Option<u64>| bytes.filter(|&bytes| bytes != u64::MAX);
    let reasons = raw.reasons.filter(|&reasons| reasons != Reasons::all());
    let [power, heat, hardware] = throttle_shares(reasons.map_or(0, |reasons| reasons.bits()))
        .map(|(metric, share)| (metric, reasons.map(|_| share)));
    [
        (Metric::Utilization, raw.utilization.and_then(|(gpu, _)| share(gpu))),
        (Metric::MemoryUtilization, raw.utilization.and_then(|(_, memory)| share(memory))),
        (Metric::Memory, bytes(raw.memory.map(|(used, ..)| used))),
        (Metric::MemoryLimit, bytes(raw.memory.map(|(_, total, _)| total)).filter(|&total| total > 0)),
        (Metric::MemoryReserved, bytes(raw.memory.and_then(|(.., reserved)| reserved))),
        (Metric::Frequency, value(raw.clocks[0])),
        (Metric::MaxFrequency, limit(raw.clocks[1])),
        (Metric::MemoryFrequency, value(raw.clocks[2])),
        (Metric::Power, value(raw.power[0])),
        (Metric::PowerLimit, limit(raw.power[1])),
        (Metric::Temperature, value(raw.temperature)),
        power,
        heat,
        hardware,
    ]
}

pub fn share(percent: u32) -> Option<u64> {
    (percent <= 100).then(|| u64::from(percent) * (WHOLE / 100))
}
