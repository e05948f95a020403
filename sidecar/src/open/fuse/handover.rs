//! Mounting for a process in another container, which has no privilege and no key.
//!
//! That process connects to a socket, and sends its mount namespace and the directory to mount on as open files. The
//! mount is made inside that namespace alone, so it never reaches the node, and it goes when the container does. The
//! connection stays open, so that each side notices when the other ends.
//!
//! The asking side is not trusted. It can only send what it could open itself, gets one mount, and gains no privilege
//! by it: the mount allows no devices and no set-user-ID programs.

use std::fs::{self, File, Permissions};
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fuser::{Config, Owner, Session, SessionACL};
use rustix::mount::MountFlags;
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage};
use rustix::thread::{LinkNameSpaceType, UnshareFlags};

use super::THREADS;
use super::operations::MountedDirectory;
use crate::open::pages::directory::LazyDirectory;
use crate::reporting::error::{Failure, Reason, Result};
use crate::repository::format::path::MAX_PATH_BYTES;

/// The other container's image may have to be pulled first.
const PEER_TIMEOUT: Duration = Duration::from_secs(900);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const MOUNTED: [u8; 1] = *b"m";

/// What the other side has asked for.
pub struct MountRequest {
    stream: UnixStream,
    namespace: OwnedFd,
    mount_point: OwnedFd,
    /// The other side's name for the mount point, which links inside the mount must lead to.
    mount_path: PathBuf,
}

/// The connection between the two sides, once the mount is made.
pub struct MountHandover(UnixStream);

fn handover_failed(error: io::Error) -> Failure {
    let message = format!("cannot share a mount with the pod's other container: {error}");
    Failure::new(Reason::ServerFailed, message, "see the logs of both containers")
}

/// Repeats `attempt` until it succeeds, or the other side has had its time.
fn wait_for_peer<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let started_at = Instant::now();
    loop {
        match attempt() {
            Err(_) if started_at.elapsed() < PEER_TIMEOUT => std::thread::sleep(POLL_INTERVAL),
            outcome => return outcome,
        }
    }
}

/// Asks the process behind `socket` to mount on `mount_point`, which must be absolute, and waits until it has.
pub fn ask(socket: &Path, mount_point: &Path) -> Result<MountHandover> {
    let ask = || {
        let mut stream = wait_for_peer(|| UnixStream::connect(socket))?;
        let namespace = File::open("/proc/self/ns/mnt")?;
        let directory = File::open(mount_point)?;
        let files = [namespace.as_fd(), directory.as_fd()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut attachments = SendAncillaryBuffer::new(&mut space);
        attachments.push(SendAncillaryMessage::ScmRights(&files));
        net::sendmsg(
            &stream,
            &[IoSlice::new(mount_point.as_os_str().as_bytes())],
            &mut attachments,
            net::SendFlags::empty(),
        )?;
        stream.read_exact(&mut [0; MOUNTED.len()]).map_err(|_| io::Error::other("it has ended"))?;
        Ok(MountHandover(stream))
    };
    ask().map_err(handover_failed)
}

/// Listens on `socket`, in a directory that the other side cannot write to, and waits for one request.
pub fn accept(socket: &Path) -> Result<MountRequest> {
    let accept = || {
        let listener = UnixListener::bind(socket)?;
        fs::set_permissions(socket, Permissions::from_mode(0o666))?;
        listener.set_nonblocking(true)?;
        let (stream, _) = wait_for_peer(|| listener.accept())?;

        let mut path = [0; MAX_PATH_BYTES];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut attachments = RecvAncillaryBuffer::new(&mut space);
        let received =
            net::recvmsg(&stream, &mut [IoSliceMut::new(&mut path)], &mut attachments, net::RecvFlags::CMSG_CLOEXEC)?;
        let malformed = || io::Error::other("its request is malformed");
        let Some(RecvAncillaryMessage::ScmRights(mut files)) = attachments.drain().next() else {
            return Err(malformed());
        };
        let (namespace, mount_point) = files.next().zip(files.next()).ok_or_else(malformed)?;
        let mount_path = std::ffi::OsStr::from_bytes(&path[..received.bytes]).into();
        Ok(MountRequest { stream, namespace, mount_point, mount_path })
    };
    accept().map_err(handover_failed)
}

impl MountRequest {
    /// Mounts `directory` for the other side. Every file then seems to belong to the owner of the mount point.
    pub fn grant(mut self, directory: Arc<LazyDirectory>) -> Result<MountHandover> {
        let grant = || {
            let mount_point = rustix::fs::fstat(&self.mount_point)?;
            let device = File::options().read(true).write(true).open("/dev/fuse")?;
            std::thread::scope(|scope| scope.spawn(|| self.mount_in_namespace(&device)).join().expect("no panic"))?;

            let mut mounted = MountedDirectory::new(directory, &self.mount_path);
            mounted.shown_owner = Some(Owner { uid: mount_point.st_uid, gid: mount_point.st_gid });
            let mut config = Config::default();
            config.n_threads = Some(THREADS);
            let session = Session::from_fd(mounted, device.into(), SessionACL::All, config)?;
            std::thread::spawn(move || session.run());
            self.stream.write_all(&MOUNTED)?;
            Ok(MountHandover(self.stream))
        };
        grant().map_err(handover_failed)
    }

    /// This moves the calling thread into the other container's files for good, so that thread must do nothing else.
    #[allow(unsafe_code, reason = "the binding is unsafe for the sake of other flags")]
    fn mount_in_namespace(&self, device: &File) -> io::Result<()> {
        let options =
            format!("fd={},rootmode=40000,user_id=0,group_id=0,allow_other,default_permissions", device.as_raw_fd());
        let options = std::ffi::CString::new(options)?;
        // SAFETY: only the root and the working directory stop being shared, and not the table of open files.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS) }?;
        rustix::thread::move_into_link_name_space(self.namespace.as_fd(), Some(LinkNameSpaceType::Mount))?;
        rustix::process::fchdir(&self.mount_point)?;
        let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOATIME;
        Ok(rustix::mount::mount("tiptoe", ".", "fuse", flags, options.as_c_str())?)
    }
}

impl MountHandover {
    pub fn wait_until_closed(mut self) {
        io::copy(&mut self.0, &mut io::sink()).ok();
    }

    /// Fails if the other side has ended.
    pub fn check_open(&self) -> Result<()> {
        match net::recv(&self.0, &mut [0; 1], net::RecvFlags::DONTWAIT) {
            Err(rustix::io::Errno::AGAIN) => Ok(()),
            _ => Err(handover_failed(io::Error::other("it has ended"))),
        }
    }
}
