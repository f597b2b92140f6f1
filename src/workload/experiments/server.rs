//! A server on the loopback interface, and clients that each send a request as soon as the last is answered.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};

use super::{Measured, Place, join, start};
use crate::model::{MILLISECOND, Nanos, seconds};
use crate::workload::{Stop, cpu};

const LONGEST_WAIT: Nanos = 20 * MILLISECOND;
const ONE_REQUEST: EventFlags = EventFlags::IN.union(EventFlags::ONESHOT);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Serving {
    Pool(usize),
    PerConnection,
    /// One thread, which serves others while a request waits.
    EventLoop,
}

#[derive(Clone, Debug)]
pub struct Server {
    pub clients: usize,
    pub serving: Serving,
    /// Each request takes this much CPU time, and then waits as if for a database.
    pub work: Nanos,
    pub wait: Nanos,
    pub time: Nanos,
}

impl Server {
    pub(super) fn run(&self, place: &Place) -> Measured {
        let (clients, served): (Vec<_>, Vec<_>) = connect(self.clients)?.into_iter().unzip();
        let (threads, queues) = match self.serving {
            Serving::Pool(threads) => (threads, 1),
            Serving::PerConnection => (self.clients, self.clients),
            Serving::EventLoop => (1, 1),
        };
        let queues = (0..queues).map(|_| epoll::create(epoll::CreateFlags::CLOEXEC)).collect::<Result<Vec<_>, _>>()?;
        for (index, connection) in served.iter().enumerate() {
            epoll::add(&queues[index % queues.len()], connection, EventData::new_u64(index as u64), ONE_REQUEST)?;
        }
        let (done, began) = (Stop::default(), place.clock.now());
        let (mut latencies, took) = std::thread::scope(|scope| {
            let (served, done) = (&served, &done);
            let server = |(number, queue)| {
                start(scope, format!("server-{number}"), move || self.serve(queue, served, done, place))
            };
            let servers = (0..threads).zip(queues.iter().cycle()).map(server).collect();
            let client = |(number, connection)| {
                start(scope, format!("client-{number}"), move || ask(connection, began + self.time, place))
            };
            let latencies = join(clients.iter().enumerate().map(client).collect());
            let took = place.clock.now() - began;
            done.request();
            join(servers).and(latencies).map(|each| (each.concat(), took))
        })?;
        latencies.sort_unstable();
        let latency =
            |percent: usize| latencies.get(latencies.len() * percent / 100).map_or(0.0, |&time| seconds(time));
        Ok(vec![
            ("requests_per_s", latencies.len() as f64 / seconds(took)),
            ("latency_p50_s", latency(50)),
            ("latency_p99_s", latency(99)),
        ])
    }

    fn serve(&self, queue: &OwnedFd, connections: &[TcpStream], done: &Stop, place: &Place) -> io::Result<()> {
        let mut waiting = VecDeque::<(Nanos, EventData)>::new();
        while !done.is_requested() {
            while let Some((_, which)) = waiting.pop_front_if(|(due, _)| *due <= place.clock.now()) {
                let mut connection = &connections[which.u64() as usize];
                epoll::modify(queue, connection, which, ONE_REQUEST)?;
                connection.write_all(&[1])?;
            }
            let patience = waiting
                .front()
                .map_or(LONGEST_WAIT, |(due, _)| due.saturating_sub(place.clock.now()).min(LONGEST_WAIT));
            let mut room = [MaybeUninit::uninit()];
            let (events, _) = match epoll::wait(queue, &mut room, Some(&Timespec { tv_sec: 0, tv_nsec: patience as _ }))
            {
                Err(rustix::io::Errno::INTR) => continue,
                other => other?,
            };
            for event in events {
                let which = event.data;
                (&connections[which.u64() as usize]).read_exact(&mut [0])?;
                cpu::work_for(self.work);
                waiting.push_back((place.clock.now() + self.wait, which));
                if self.serving != Serving::EventLoop {
                    std::thread::sleep(Duration::from_nanos(self.wait));
                }
            }
        }
        Ok(())
    }
}

/// Both ends of each connection. The listener is closed before any request, and accepts no stranger.
fn connect(count: usize) -> io::Result<Vec<(TcpStream, TcpStream)>> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let pair = |_| {
        let client = TcpStream::connect(listener.local_addr()?)?;
        client.set_nodelay(true)?;
        client.set_read_timeout(Some(Duration::from_nanos(10 * LONGEST_WAIT)))?;
        loop {
            let (served, from) = listener.accept()?;
            if from == client.local_addr()? {
                return served.set_nodelay(true).map(|()| (client, served));
            }
        }
    };
    (0..count).map(pair).collect()
}

fn ask(mut connection: &TcpStream, until: Nanos, place: &Place) -> io::Result<Vec<Nanos>> {
    let (mut latencies, is_over) = (Vec::new(), || place.stop.is_requested() || place.clock.now() >= until);
    while !is_over() {
        let sent = place.clock.now();
        connection.write_all(&[1])?;
        loop {
            match connection.read_exact(&mut [0]) {
                Ok(()) => break latencies.push(place.clock.now() - sent),
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                Err(_) if is_over() => break,
                Err(_) => {}
            }
        }
    }
    Ok(latencies)
}
