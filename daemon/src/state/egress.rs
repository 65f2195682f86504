//! Gives the egress proxy its directory and its network.

use std::sync::Arc;

use hyper_util::client::proxy::matcher::Matcher;
use ramet_egress::{Egress, Limits, Network, Resolver};
use ramet_fs::Workspaces;
use ramet_protocol::Result;
use ramet_protocol::store_dir::StoreDir;

/// Names a file in the format of `/etc/hosts`, which then replaces DNS for guests.
const HOSTS_VARIABLE: &str = "RAMET_EGRESS_HOSTS";

pub fn open(dir: &StoreDir, workspaces: &Arc<Workspaces>, use_proxy: bool) -> Result<Arc<Egress>> {
    let hosts = std::env::var_os(HOSTS_VARIABLE).filter(|path| !path.is_empty());
    let resolver = hosts.map_or(Resolver::System, |path| Resolver::HostsFile(path.into()));
    let (mut network, runtime) = (Network::new(resolver, None), tokio::runtime::Handle::current());
    network.proxy = use_proxy.then(Matcher::from_env);
    let directory = dir.path().join("egress");
    Ok(Egress::open(&directory, workspaces.clone(), network, Limits::default(), runtime)?)
}
