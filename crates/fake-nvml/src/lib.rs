//! A fake `libnvidia-ml.so.1`, so that tests run devd's real NVML code without a GPU.
#![allow(unsafe_code, non_snake_case)]

mod scenario;

use std::ffi::{c_char, c_int};
use std::sync::atomic::{AtomicUsize, Ordering};

use nvml_wrapper_sys::bindings as nvml;
pub use scenario::{Gpu, SCENARIO_VARIABLE, Scenario};

const INVALID_ARGUMENT: u32 = 2;
const NOT_SUPPORTED: u32 = 3;
const NOT_FOUND: u32 = 6;

/// NVML detects GPUs at initialization, so the device count cannot grow during a session.
static GPU_COUNT_AT_INIT: AtomicUsize = AtomicUsize::new(0);

/// The low byte is the GPU index plus one. The next is the MIG slot plus one, or 0.
type Handle = usize;

/// An output buffer for a NUL-terminated string.
#[repr(transparent)]
struct StringBuffer(*mut c_char);

impl StringBuffer {
    fn write_string(self, length: u32, text: &str) {
        let bytes: Vec<u8> = text.bytes().take(length as usize - 1).chain([0]).collect();
        // SAFETY: the caller provides `length` writable bytes, and no more are copied.
        unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr().cast(), self.0, bytes.len()) }
    }
}

/// Runs `query` on the device of `handle`, unless the scenario injects an error for `function`.
fn query_device(
    function: &str,
    handle: Handle,
    query: impl FnOnce(&Gpu) -> Result<(), u32>,
) -> u32 {
    let scenario = Scenario::load_from_env();
    let gpu = scenario.gpus.get((handle & 0xff).wrapping_sub(1));
    let gpu = match handle >> 8 {
        0 => gpu,
        slot => gpu.and_then(|gpu| gpu.mig.as_ref()?.get(slot - 1)?.as_ref()),
    };
    let Some(gpu) = gpu else { return INVALID_ARGUMENT };
    gpu.errors.get(function).copied().or_else(|| query(gpu).err()).unwrap_or(0)
}

/// Defines and exports NVML functions whose first parameter is a device handle.
macro_rules! export_device_queries {
    ($(fn $name:ident($gpu:ident @ $handle:ident $(, $parameter:ident: $type:ty)*) $body:block)+) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($handle: Handle $(, $parameter: $type)*) -> u32 {
            query_device(stringify!($name), $handle, |$gpu| {
                $body;
                Ok(())
            })
        }
    )+};
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInit_v2() -> u32 {
    let scenario = Scenario::load_from_env();
    GPU_COUNT_AT_INIT.store(scenario.gpus.len(), Ordering::Relaxed);
    scenario.init_code
}

#[unsafe(no_mangle)]
extern "C" fn nvmlShutdown() -> u32 {
    0
}

#[unsafe(no_mangle)]
extern "C" fn nvmlSystemGetDriverVersion(buffer: StringBuffer, length: u32) -> u32 {
    buffer.write_string(length, &Scenario::load_from_env().driver);
    0
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetCount_v2(count: &mut u32) -> u32 {
    while Scenario::load_from_env().hang {
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    let scenario = Scenario::load_from_env();
    *count = scenario.gpus.len().min(GPU_COUNT_AT_INIT.load(Ordering::Relaxed)) as u32;
    scenario.init_code
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetHandleByIndex_v2(index: u32, handle: &mut Handle) -> u32 {
    *handle = index as usize + 1;
    query_device("nvmlDeviceGetHandleByIndex_v2", *handle, |_| Ok(()))
}

/// Returns the remote PCI bus of `link`, or `None` if it leads to a switch.
fn get_remote_bus(gpu: &Gpu, link: u32) -> Result<Option<u32>, u32> {
    match link.checked_sub(gpu.switch_links) {
        None => Ok(None),
        Some(direct) => {
            gpu.direct_links.get(direct as usize).map(|bus| Some(*bus)).ok_or(NOT_SUPPORTED)
        }
    }
}

export_device_queries! {
    fn nvmlDeviceGetName(gpu @ handle, buffer: StringBuffer, length: u32) { buffer.write_string(length, &gpu.name) }
    fn nvmlDeviceGetUUID(gpu @ handle, buffer: StringBuffer, length: u32) { buffer.write_string(length, &gpu.uuid) }
    fn nvmlDeviceGetPciInfo_v3(gpu @ handle, pci: &mut nvml::nvmlPciInfo_t) { (pci.domain, pci.bus) = gpu.pci }
    fn nvmlDeviceGetMemoryInfo(gpu @ handle, memory: &mut nvml::nvmlMemory_t) { (memory.total, memory.free) = gpu.memory }
    fn nvmlDeviceGetMemoryInfo_v2(gpu @ handle, memory: &mut nvml::nvmlMemory_v2_t) { (memory.total, memory.free) = gpu.memory }
    fn nvmlDeviceGetCudaComputeCapability(_gpu @ handle, major: &mut c_int, minor: &mut c_int) { (*major, *minor) = (9, 0) }
    fn nvmlDeviceGetTotalEccErrors(gpu @ handle, _kind: u32, _counter: u32, count: &mut u64) { *count = gpu.ecc_errors }
    fn nvmlDeviceGetRemappedRows(gpu @ handle, _corrected: &mut u32, _uncorrected: &mut u32, pending: &mut u32, failed: &mut u32) {
        (*pending, *failed) = (gpu.remap.0.into(), gpu.remap.1.into())
    }
    fn nvmlDeviceGetFieldValues(gpu @ handle, _count: c_int, field: &mut nvml::nvmlFieldValue_t) {
        (field.nvmlReturn, field.value.uiVal) = match field.fieldId {
            nvml::field_id::NVML_FI_DEV_REMAPPED_PENDING => (0, gpu.remap.0.into()),
            nvml::field_id::NVML_FI_DEV_REMAPPED_FAILURE => (0, gpu.remap.1.into()),
            nvml::field_id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION => (0, gpu.recovery),
            _ => (NOT_SUPPORTED, 0),
        }
    }
    fn nvmlDeviceGetRetiredPagesPendingStatus(_gpu @ handle, pending: &mut u32) { *pending = 0 }

    fn nvmlDeviceGetMigMode(gpu @ handle, current: &mut u32, _pending: &mut u32) { *current = gpu.mig.is_some().into() }
    fn nvmlDeviceGetMaxMigDeviceCount(_gpu @ handle, count: &mut u32) { *count = 7 }
    fn nvmlDeviceGetMigDeviceHandleByIndex(gpu @ handle, slot: u32, instance: &mut Handle) {
        gpu.mig.as_ref().and_then(|slots| slots.get(slot as usize)?.as_ref()).ok_or(NOT_FOUND)?;
        *instance = handle | (slot as usize + 1) << 8
    }
    fn nvmlDeviceGetGpuInstanceId(gpu @ handle, id: &mut u32) { *id = gpu.instance.0 }
    fn nvmlDeviceGetComputeInstanceId(gpu @ handle, id: &mut u32) { *id = gpu.instance.1 }

    fn nvmlDeviceGetNvLinkState(gpu @ handle, link: u32, active: &mut u32) { *active = get_remote_bus(gpu, link).map(|_| 1)? }
    fn nvmlDeviceGetNvLinkRemoteDeviceType(gpu @ handle, link: u32, kind: &mut u32) { *kind = get_remote_bus(gpu, link)?.map_or(2, |_| 0) }
    fn nvmlDeviceGetNvLinkRemotePciInfo_v2(gpu @ handle, link: u32, pci: &mut nvml::nvmlPciInfo_t) {
        pci.bus = get_remote_bus(gpu, link)?.unwrap_or(0xff)
    }
    fn nvmlDeviceGetP2PStatus(gpu @ handle, _other: Handle, _what: u32, status: &mut u32) {
        *status = if get_remote_bus(gpu, 0).is_ok() { 0 } else { 5 }
    }
    fn nvmlDeviceGetTopologyCommonAncestor(_gpu @ handle, other: Handle, level: &mut u32) {
        *level = if (handle - 1) / 2 == (other - 1) / 2 { 10 } else { 50 }
    }
}
