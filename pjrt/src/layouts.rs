//! The layouts that a plugin chooses.

use pjrt_sys::{
    Function, PJRT_Layouts_Extension, PJRT_Layouts_MemoryLayout, PJRT_Layouts_MemoryLayout_Destroy_Args,
};

use crate::process::gate;
use crate::raw::extension::Ext;
use crate::raw::{Api, Handle, read::then_delete};
use crate::{Client, Layout, Result, Shape, Topology};

/// The Layouts extension.
pub(crate) struct Layouts(pub Ext<PJRT_Layouts_Extension>);

impl Layouts {
    pub fn of(api: &'static Api) -> Result<Self> {
        let ext = api.extension::<PJRT_Layouts_Extension>()?;
        ext.require::<PJRT_Layouts_MemoryLayout_Destroy_Args>()?;
        Ok(Self(ext))
    }

    /// # Safety
    ///
    /// `layout` must be a live layout of this plugin.
    pub unsafe fn read(&self, layout: Handle<PJRT_Layouts_MemoryLayout>, shape: &Shape) -> Result<Layout> {
        let pass = gate::enter()?;
        // SAFETY: the caller's promise.
        let out =
            unsafe { call!(self.0, PJRT_Layouts_MemoryLayout_Serialize_Args { layout: layout.ptr() }) }?;
        // SAFETY: the bytes last until the deleter is called.
        let text = unsafe {
            then_delete(&pass, (out.serialized_layout, out.serialized_layout_deleter), || {
                self.0.text(&out, out.serialized_bytes, out.serialized_bytes_size)
            })
        }?;
        // A token has no dimensions, but we show it with one.
        if shape.may_be_token() && text == "{}" {
            return Ok(Layout::row_major(1));
        }
        Layout::parse(&text).filter(|layout| layout.minor_to_major().len() == shape.dims().len()).ok_or_else(
            || {
                let returned = format!("{text:.200}, which is not a layout of {shape}");
                self.0.misbehaved("PJRT_Layouts_MemoryLayout_Serialize", &returned)
            },
        )
    }

    /// # Safety
    ///
    /// The call that took `args` just gave us `layout`, which the caller gives up.
    pub unsafe fn take<F: Function>(
        &self,
        args: &F,
        layout: *mut PJRT_Layouts_MemoryLayout,
        shape: &Shape,
    ) -> Result<Layout> {
        let handle = self.0.handle(args, layout)?;
        // SAFETY: it is ours, and is not used after it is destroyed.
        unsafe {
            let read = self.read(handle, shape);
            self.0.destroy(|args: &mut PJRT_Layouts_MemoryLayout_Destroy_Args| args.layout = layout);
            read
        }
    }
}

impl Client {
    /// Returns the layout that an array of this shape gets unless another is asked for.
    ///
    /// ```
    /// let shape = pjrt::Shape::new(pjrt::ElementType::F32, [2, 3])?;
    /// assert_eq!(pjrt::Client::cpu()?.default_layout(&shape)?.to_string(), "{1,0}");
    /// # Ok::<(), pjrt::Error>(())
    /// ```
    pub fn default_layout(&self, shape: &Shape) -> Result<Layout> {
        let (layouts, dims) = (Layouts::of(self.api())?, shape.c_dims());
        let type_ = shape.element_type().to_pjrt(self.api().version)?;
        // SAFETY: the client is alive, and the checked dimensions outlive the call, which gives us a layout.
        unsafe {
            let out = call!(
                layouts.0,
                PJRT_Layouts_PJRT_Client_GetDefaultLayout_Args {
                    client: self.ptr(),
                    type_,
                    dims: dims.as_ptr(),
                    num_dims: dims.len(),
                }
            )?;
            layouts.take(&out, out.layout, shape)
        }
    }
}

impl Topology {
    /// Returns the layout that an array of this shape gets on this hardware unless another is asked for.
    pub fn default_layout(&self, shape: &Shape) -> Result<Layout> {
        let (layouts, dims) = (Layouts::of(self.plugin().api())?, shape.c_dims());
        let type_ = shape.element_type().to_pjrt(self.plugin().api_version())?;
        // SAFETY: the topology is alive, and the checked dimensions outlive the call, which gives us a layout.
        unsafe {
            let out = call!(
                layouts.0,
                PJRT_Layouts_PJRT_Topology_GetDefaultLayout_Args {
                    topology_description: self.ptr(),
                    type_,
                    dims: dims.as_ptr(),
                    num_dims: dims.len(),
                }
            )?;
            layouts.take(&out, out.layout, shape)
        }
    }
}
