//! Asking and telling the runtime behind an addressable device.

use pjrt_sys::{PJRT_AsyncTrackingEvent, PJRT_AsyncTrackingEvent_Destroy_Args, PJRT_Device, PJRT_Error_Code};

use super::Device;
use crate::process::gate;
use crate::raw::{Handle, read::then_delete};
use crate::stats::Counter;
use crate::{Attributes, Code, Result};

impl Device {
    /// Plugins may abort if asked about another host's device.
    pub(crate) fn addressable_ptr(&self) -> Result<*mut PJRT_Device> {
        self.require_addressable().map(|()| self.facts().handle.ptr())
    }

    /// Returns the attributes that the running hardware reports, which may be more than
    /// [`attributes`](Self::attributes) has.
    ///
    /// It needs API 0.92.
    #[doc(alias = "PJRT_Device_GetAttributes")]
    pub fn runtime_attributes(&self) -> Result<Attributes> {
        let (api, device, pass) = (self.client().api(), self.addressable_ptr()?, gate::enter()?);
        // SAFETY: `self` keeps the client alive, and the list lasts until the deleter is called.
        unsafe {
            let out = call!(api, PJRT_Device_GetAttributes_Args { device })?;
            then_delete(&pass, (out.device_attributes, out.attributes_deleter), || {
                api.attributes(&out, out.attributes, out.num_attributes)
            })
        }
    }

    /// Tells the runtime that this device's memory depends on outside work, until the result is dropped.
    ///
    /// An allocation may then wait for that work instead of failing, so drop it promptly. `None` means that
    /// the platform has no use for this. It needs API 0.86.
    #[doc(alias = "PJRT_Device_CreateAsyncTrackingEvent")]
    pub fn announce_work(&self, description: &str) -> Result<Option<PendingWork>> {
        let (api, device) = (self.client().api(), self.addressable_ptr()?);
        api.require::<PJRT_AsyncTrackingEvent_Destroy_Args>()?;
        // SAFETY: `self` keeps the client alive, and the text outlives the call.
        let out = unsafe {
            call!(
                api,
                PJRT_Device_CreateAsyncTrackingEvent_Args {
                    device,
                    description: description.as_ptr().cast(),
                    description_size: description.len(),
                }
            )
        }?;
        Ok(Handle::new(out.event).map(|handle| {
            Counter::Others.add(1);
            PendingWork { handle, device: self.clone() }
        }))
    }

    /// Fails the outputs of the earliest unfinished run with this [launch id](crate::Outputs::launch_id), as
    /// when another host of the job has died.
    ///
    /// It gives whether there was one, and needs API 0.85.
    ///
    /// # Safety
    ///
    /// The run is reported as ended, but may go on. So no unfinished run with this id may call
    /// handlers or callbacks, whose context would be freed under it.
    #[doc(alias = "PJRT_Device_PoisonExecution")]
    pub unsafe fn poison_run(&self, launch_id: i32, code: Code, message: &str) -> Result<bool> {
        // SAFETY: `self` keeps the client alive, a `Code` is never OK, and the text outlives the call.
        let out = unsafe {
            call!(
                self.client().api(),
                PJRT_Device_PoisonExecution_Args {
                    device: self.addressable_ptr()?,
                    launch_id,
                    error_code: PJRT_Error_Code(code.known().number()),
                    error_message: message.as_ptr().cast(),
                    error_message_size: message.len(),
                }
            )
        }?;
        Ok(out.poisoned)
    }
}

/// Work that [`Device::announce_work`] has announced. Dropping it says that the work is done.
#[must_use = "the work counts as done once this is dropped"]
#[doc(alias = "PJRT_AsyncTrackingEvent_Destroy")]
pub struct PendingWork {
    handle: Handle<PJRT_AsyncTrackingEvent>,
    device: Device,
}

impl Drop for PendingWork {
    fn drop(&mut self) {
        let fill = |args: &mut PJRT_AsyncTrackingEvent_Destroy_Args| args.event = self.handle.ptr();
        // SAFETY: we own the handle, and `device` keeps its client alive until after this.
        unsafe { self.device.client().api().destroy(fill) };
        Counter::Others.add(-1);
    }
}

impl std::fmt::Debug for PendingWork {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("PendingWork").field(&self.device).finish()
    }
}
