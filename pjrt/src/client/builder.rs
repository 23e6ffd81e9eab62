//! Creating a client.

use std::sync::Arc;

use pjrt_sys::PJRT_Client_Create_Args;

use super::admission::Admission;
use super::inventory::Inventory;
use super::peers::Peers;
use super::{Client, Owner, Shared};
use crate::backend::{self, Hardware};
use crate::kv::Store;
use crate::options::known::{self, DEVICE_COUNT_FLAG, DEVICE_COUNT_OPTION, Target};
use crate::plugin::load::reading_environment;
use crate::plugin::{cuda, environment, interpose, tpu};
use crate::process::{gate, workers};
use crate::progress::Phase;
use crate::raw::named;
use crate::{Error, ErrorKind, Isolation, Job, Options, Plugin, Result, Value};

/// Collects the options of a new [`Client`]. [`Plugin::client`] starts one.
#[derive(Clone, Debug)]
#[must_use = "call `build` to make the client"]
pub struct ClientBuilder {
    plugin: Plugin,
    options: Options,
    peers: Peers,
    isolation: Option<Isolation>,
    local_collectives: bool,
}

impl Plugin {
    /// Starts building a client, with the options of the plugin's configuration file if it has one.
    pub fn client(&self) -> ClientBuilder {
        ClientBuilder {
            plugin: self.clone(),
            options: self.source().options(),
            peers: Peers::default(),
            isolation: None,
            local_collectives: false,
        }
    }
}

impl ClientBuilder {
    /// Sets an option, such as `cpu_device_count`. [Plugins](crate::manual::plugins) lists the known ones.
    pub fn option(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.options.set(name, value);
        self
    }

    /// Sets several options.
    pub fn options(mut self, options: Options) -> Self {
        self.options.extend(options);
        self
    }

    /// Makes this client one node's part of a multi-process client. Every node must build its
    /// clients of a platform in the same order.
    pub fn job(mut self, job: &Job) -> Self {
        self.peers.job = Some(job.clone());
        self
    }

    /// Allows programs with collectives on a client that does not [span its job](Client::spans_job), as on the CPU.
    ///
    /// Each then covers only this node's devices. Otherwise, compiling or loading one is [`ErrorKind::Unsupported`].
    pub fn local_collectives(self) -> Self {
        Self { local_collectives: true, ..self }
    }

    /// Gives the plugin a key-value store directly, for a framework that runs its own job.
    ///
    /// Unlike with [`job`](Self::job), the keys are not fresh. If an earlier run's are under the prefix, building fails.
    pub fn store(mut self, store: Arc<dyn Store>) -> Self {
        self.peers.store = Some(store);
        self
    }

    /// Sets the prefix of the plugin's keys in the store. The default is JAX's: the platform and a colon.
    pub fn key_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.peers.key_prefix = Some(prefix.into());
        self
    }

    /// Sets this process's number and the number of processes, to go with [`store`](Self::store).
    pub fn node(mut self, node_id: usize, nodes: usize) -> Self {
        self.peers.node = Some((node_id, nodes));
        self
    }

    /// Compiles all the client's programs in a helper process. See [`Isolation`].
    pub fn isolate_compiler(self, isolation: Isolation) -> Self {
        Self { isolation: Some(isolation), ..self }
    }

    /// Checks the options and creates the client, which in a job blocks until the other nodes have created
    /// theirs.
    ///
    /// On the CPU, `--xla_force_host_platform_device_count` in `XLA_FLAGS` stands in for `cpu_device_count`.
    #[doc(alias = "PJRT_Client_Create")]
    pub fn build(self) -> Result<Client> {
        // Only a client shows which platform a plugin is, so one with the wrong number of devices is made again.
        let client = self.clone().create()?;
        if let Some(count) = self.device_count_from_flag(&client)? {
            drop(client);
            return self.option(DEVICE_COUNT_OPTION, count).build();
        }
        if client.quirks().ignores_unknown_options {
            known::warn_of_unknown(client.platform_name(), Target::Client, &self.options);
        }
        if !client.spans_job() && !self.local_collectives {
            let (platform, nodes) = (client.platform_name(), client.nodes());
            tracing::warn!(
                "the {platform} client does not span its job of {nodes} nodes, so it refuses collectives"
            );
        }
        self.peers.job.iter().for_each(|job| client.follow(job));
        self.plugin.warn_of_late_flags();
        Ok(client)
    }

    /// Returns the number of devices that `XLA_FLAGS` asks for, if that applies and `client` has another.
    fn device_count_from_flag(&self, client: &Client) -> Result<Option<i64>> {
        if !client.quirks().ignores_device_count_flag || self.options.get(DEVICE_COUNT_OPTION).is_some() {
            return Ok(None);
        }
        let Some(count) = reading_environment(environment::device_count)?.map(i64::from) else {
            return Ok(None);
        };
        known::check(Target::Client, DEVICE_COUNT_OPTION, &count.into())
            .map_err(|error| error.context(format_args!("XLA_FLAGS sets {DEVICE_COUNT_FLAG}")))?;
        Ok(Some(count).filter(|count| *count as usize != client.inventory().devices.len()))
    }

    fn create(self) -> Result<Client> {
        let Self { plugin, mut options, peers, isolation, local_collectives } = self;
        drop(gate::enter()?);
        let _span = tracing::info_span!("pjrt.create_client", plugin = plugin.name(), ?options).entered();
        options.check(Target::Client)?;
        known::check_spelling(&plugin.identity().platform, Target::Client, &options)?;
        let (nodes, link) = peers.link(&plugin, &mut options)?;

        Phase::CreatingClient.begin();
        let api = plugin.api();
        let encoded = named::encode(&options);
        let mut args = PJRT_Client_Create_Args::new();
        (args.create_options, args.num_options) = (encoded.as_ptr(), encoded.len());
        link.iter().for_each(|link| link.bridge.attach(&mut args));
        // SAFETY: the plugin is initialised, the checked options outlive the call, and the store's
        // callbacks may be called at any time.
        let mut create = || unsafe { api.call(&mut args) };
        let created =
            if plugin.identity().has_unnamed_workers { workers::name_new_threads(create) } else { create() };
        plugin.note_first_use();
        created.map_err(|error| explain(&plugin, error))?;
        link.iter().for_each(|link| link.bridge.started());
        let owner = Owner::new(api, api.handle(&args, args.client)?, link);

        Phase::ListingDevices.begin();
        // SAFETY: `owner` keeps the client alive.
        let inventory = unsafe { Inventory::read(api, owner.handle) }?;
        // Only now is it certain which platform a plugin of another name is.
        known::check_spelling(&inventory.platform_name, Target::Client, &options)?;
        if inventory.devices.is_empty() {
            return Err(Error::new(
                ErrorKind::NoDevices,
                format!("the {} plugin found no devices", plugin.name()),
            )
            .advise("Check its options and its driver; `pjrt doctor` may say more.")
            .about(plugin.source().path()));
        }
        let quirks = plugin.quirks_as(&inventory.platform_name);
        let (threads, takes_reservations) = reading_environment(|| {
            Ok((backend::requested_threads(), interpose::before_compiling(api, &quirks)))
        })?;
        crate::raw::dispatch::prepare();
        let admission =
            quirks.needs_runs_followed().then(|| Admission::new(inventory.devices.len(), threads));
        let runtime = super::Runtime {
            quirks,
            options,
            isolation,
            nodes,
            local_collectives,
            roster: Default::default(),
            admission,
            backlogs: inventory.devices.iter().map(|_| Arc::default()).collect(),
            takes_reservations,
            threads: (backend::schedulable_cores(), threads),
            general_paths_only: false.into(),
            launch_order: Default::default(),
        };
        Ok(Client(Arc::new(Shared { inventory, owner, plugin, runtime })))
    }
}

fn explain(plugin: &Plugin, error: Error) -> Error {
    match plugin.identity().hardware {
        Some(Hardware::TpuChips) => tpu::explain_no_client(error),
        Some(Hardware::NvidiaDriver) if error.kind() == ErrorKind::Plugin && !cuda::has_driver() => error
            .explain(ErrorKind::NoDevices, "this machine has no NVIDIA driver")
            .advise("Run on a machine with a GPU and its driver. A container needs `--gpus all`."),
        Some(Hardware::NvidiaDriver) => error,
        _ => crate::plugin::hardware::explain_no_devices(error),
    }
}
