//! The NBD server's socket.

use std::fs;
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ramet_fs::Workspaces;
use ramet_gateway::nbd::Server;
use ramet_protocol::store_dir::{StoreDir, with_short_path};
use ramet_protocol::{Doing, Result};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use super::settings::SettingsFile;

pub struct Nbd {
    server: Server,
    socket: PathBuf,
}

impl Nbd {
    /// Listens on `chosen`, and saves that; else on the saved socket if it can be had; else in the store.
    pub fn start(
        dir: &StoreDir,
        workspaces: &Arc<Workspaces>,
        settings: &SettingsFile,
        chosen: Option<&Path>,
    ) -> Result<Self> {
        let open = |socket: PathBuf| {
            let listener = with_short_path(&socket, listen)
                .doing(format_args!("listen on {}", socket.display()))?;
            Result::Ok(Self { server: Server::start(listener, workspaces.clone())?, socket })
        };
        if let Some(chosen) = chosen {
            let nbd = open(std::path::absolute(chosen)?)?;
            return settings
                .update(|settings| settings.nbd = Some(nbd.socket.clone()))
                .map(|()| nbd);
        }
        let saved = settings
            .get()
            .nbd
            .and_then(|saved| open(saved).inspect_err(|error| tracing::warn!("{error}")).ok());
        saved.map_or_else(|| open(dir.path().join("nbd.sock")), Ok)
    }

    pub fn socket(&self) -> &Path {
        &self.socket
    }

    pub fn clients(&self) -> usize {
        self.server.clients()
    }

    pub fn close(&self) {
        self.server.close();
        let _ = fs::remove_file(&self.socket);
    }
}

/// NBD has no authentication, so the socket is its owner's alone before anybody can connect.
fn listen(path: &Path) -> io::Result<UnixListener> {
    if path.symlink_metadata().is_ok_and(|found| found.file_type().is_socket())
        && UnixStream::connect(path).is_err()
    {
        fs::remove_file(path)?;
    }
    let socket = rustix::net::socket_with(
        AddressFamily::UNIX,
        SocketType::STREAM,
        SocketFlags::CLOEXEC,
        None,
    )?;
    rustix::net::bind(&socket, &SocketAddrUnix::new(path)?)?;
    fs::set_permissions(path, PermissionsExt::from_mode(0o600))?;
    rustix::net::listen(&socket, 128)?;
    Ok(socket.into())
}
