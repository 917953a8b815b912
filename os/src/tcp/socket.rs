//! A TCP connection for threads, with the calls of the standard library's.

use std::io::{self, IoSlice, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

#[cfg(feature = "simulation")]
use self::simulated::SimulatedSocket;

#[derive(Debug)]
pub enum TcpSocket {
    Real(std::net::TcpStream),
    #[cfg(feature = "simulation")]
    Simulated(SimulatedSocket),
}

/// Makes a call on the standard library's socket, or on a simulated one.
macro_rules! either {
    ($socket:expr, |$tcp:pat_param| $real:expr, |$simulated:pat_param| $stand_in:expr) => {
        match $socket {
            TcpSocket::Real($tcp) => $real,
            #[cfg(feature = "simulation")]
            TcpSocket::Simulated($simulated) => $stand_in,
        }
    };
}

impl TcpSocket {
    /// Connects, and has each write sent at once, without Nagle's delay.
    pub fn connect(address: SocketAddr, timeout: Duration) -> io::Result<TcpSocket> {
        #[cfg(feature = "simulation")]
        if let Some(simulator) = crate::simulation::simulator() {
            let connection = simulated::within(Some(timeout), simulator.connect(address));
            return connection.map(TcpSocket::simulated);
        }
        let tcp = std::net::TcpStream::connect_timeout(&address, timeout)?;
        tcp.set_nodelay(true).map(|()| TcpSocket::Real(tcp))
    }

    pub fn set_read_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        either!(self, |tcp| tcp.set_read_timeout(timeout), |socket| socket.set_timeout(0, timeout))
    }

    pub fn read_timeout(&self) -> io::Result<Option<Duration>> {
        either!(self, |tcp| tcp.read_timeout(), |socket| Ok(socket.timeouts.lock()[0]))
    }

    pub fn set_write_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        either!(self, |tcp| tcp.set_write_timeout(timeout), |socket| socket.set_timeout(1, timeout))
    }

    /// Has calls fail instead of waiting.
    pub fn set_nonblocking(&self) -> io::Result<()> {
        either!(self, |tcp| tcp.set_nonblocking(true), |_| Ok(()))
    }

    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        either!(self, |tcp| tcp.peer_addr(), |socket| Ok(socket.connection.addresses().1))
    }

    pub fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        either!(self, |tcp| tcp.shutdown(how), |socket| {
            socket.connection.shutdown(how);
            Ok(())
        })
    }

    /// Whether the peer has closed or reset the connection, whatever is still to be read.
    pub fn has_hung_up(&self) -> bool {
        either!(self, |tcp| has_hung_up(tcp), |socket| socket.connection.has_hung_up())
    }
}

/// Whether the peer of a real socket has closed or reset the connection.
pub fn has_hung_up(socket: &impl AsFd) -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    // A reset is reported too, without being asked for.
    let mut sockets = [PollFd::new(socket, PollFlags::RDHUP)];
    poll(&mut sockets, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}

impl AsFd for TcpSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        either!(self, |tcp| tcp.as_fd(), |_| panic!("a simulated connection has no descriptor"))
    }
}

impl Read for &TcpSocket {
    #[inline]
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        either!(*self, |tcp| (&*tcp).read(bytes), |socket| socket.read(bytes))
    }
}

impl Write for &TcpSocket {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        either!(*self, |tcp| (&*tcp).write(bytes), |socket| socket.write(&[IoSlice::new(bytes)]))
    }

    #[inline]
    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        either!(*self, |tcp| (&*tcp).write_vectored(parts), |socket| socket.write(parts))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(feature = "simulation")]
mod simulated {
    use std::future::poll_fn;
    use std::io::{self, IoSlice};
    use std::sync::Arc;
    use std::time::Duration;

    use parking_lot::Mutex;
    use tokio::io::ReadBuf;

    use crate::simulation::{Connection, wait};

    #[derive(Debug)]
    pub struct SimulatedSocket {
        pub(super) connection: Arc<dyn Connection>,
        /// For reads, and for writes.
        pub(super) timeouts: Mutex<[Option<Duration>; 2]>,
    }

    impl super::TcpSocket {
        pub(in crate::tcp) fn simulated(connection: Arc<dyn Connection>) -> super::TcpSocket {
            super::TcpSocket::Simulated(SimulatedSocket { connection, timeouts: Mutex::default() })
        }
    }

    impl SimulatedSocket {
        pub(super) fn set_timeout(&self, which: usize, value: Option<Duration>) -> io::Result<()> {
            self.timeouts.lock()[which] = value;
            Ok(())
        }

        pub(super) fn read(&self, bytes: &mut [u8]) -> io::Result<usize> {
            let (mut buffer, [timeout, _]) = (ReadBuf::new(bytes), *self.timeouts.lock());
            let read = poll_fn(|context| self.connection.poll_read(context, &mut buffer, false));
            within(timeout, read).map(|()| buffer.filled().len())
        }

        pub(super) fn write(&self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
            let [_, timeout] = *self.timeouts.lock();
            within(timeout, poll_fn(|context| self.connection.poll_write(context, parts)))
        }
    }

    /// Blocks on `call`. Linux reports a socket's timeout as `WouldBlock`, and so does this.
    pub(super) fn within<T>(
        timeout: Option<Duration>,
        call: impl Future<Output = io::Result<T>>,
    ) -> io::Result<T> {
        let Some(timeout) = timeout else { return wait(call) };
        wait(tokio::time::timeout(timeout, call)).map_err(|_| io::ErrorKind::WouldBlock)?
    }
}
