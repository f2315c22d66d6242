//! The tasks of a cluster and their addresses.

use std::sync::Arc;

use crate::{Address, InputError, TaskId, bail_input, hostlist};

/// One task of a cluster.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Member {
    /// The task's job and index.
    pub id: TaskId,
    /// The address that the task listens on.
    pub address: Address,
}

/// Members with unique ids, sorted by id. Clones share one allocation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cluster {
    digest: u64,
    members: Arc<Vec<Member>>,
}

impl Cluster {
    /// Creates a cluster from members in any order. Fails on a duplicate id.
    pub fn new(mut members: Vec<Member>) -> Result<Self, InputError> {
        hostlist::check_host_count(members.len() as u64)?;
        if members.is_empty() {
            return Ok(Self::default());
        }
        members.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        members.shrink_to_fit();
        if let Some([duplicate, _]) = members.array_windows().find(|[a, b]| a.id == b.id) {
            bail_input!("duplicate_key", "task {} is given twice", duplicate.id.short_name());
        }
        let mut hasher = xxhash_rust::xxh3::Xxh3Default::new();
        for Member { id, address } in &members {
            let (task, port) = (id.task().to_le_bytes(), address.port().to_le_bytes());
            for part in [id.job().as_bytes(), b"/", &task, address.host().as_bytes(), b"/", &port] {
                hasher.update(part);
            }
        }
        Ok(Self { members: members.into(), digest: hasher.digest() })
    }

    /// Creates a cluster from job names, each with its addresses in task order.
    ///
    /// ```
    /// let cluster = devd_core::Cluster::of([("worker", ["a:2222", "b:2222"])])?;
    /// assert_eq!(cluster.members()[1].id.to_string(), "/job:worker/replica:0/task:1");
    /// # Ok::<(), devd_core::InputError>(())
    /// ```
    pub fn of<'a, A: IntoIterator<Item: AsRef<str>>>(
        jobs: impl IntoIterator<Item = (&'a str, A)>,
    ) -> Result<Self, InputError> {
        let mut members = Vec::new();
        for (job, addresses) in jobs {
            for (task_index, address) in (0..).zip(addresses) {
                members.push(Member {
                    id: TaskId::new(job, task_index)?,
                    address: address.as_ref().parse()?,
                });
            }
        }
        Self::new(members)
    }

    /// The members, sorted by id.
    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// Looks up a member by id.
    pub fn get(&self, id: &TaskId) -> Option<&Member> {
        let index = self.members.binary_search_by(|member| member.id.cmp(id)).ok()?;
        Some(&self.members[index])
    }

    /// A hash of every id and address. It is stable across machines and releases.
    pub fn digest(&self) -> u64 {
        self.digest
    }

    /// Returns this cluster with `offset` added to every port.
    pub fn with_port_offset(&self, offset: i32) -> Result<Self, InputError> {
        let members = self.members.iter().map(|Member { id, address }| {
            Ok(Member { id: id.clone(), address: address.with_port_offset(offset)? })
        });
        Self::new(members.collect::<Result<_, InputError>>()?)
    }
}

impl std::hash::Hash for Cluster {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.digest.hash(state);
    }
}
