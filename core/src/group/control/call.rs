//! The kinds of collective call.

use std::sync::LazyLock;

use bytemuck::Contiguous;

/// The collective calls. Ranks that make different ones at the same point get an error.
#[derive(Clone, Copy, Debug, Contiguous)]
#[repr(u8)]
pub(crate) enum Call {
    Barrier,
    Broadcast,
    Gather,
    AllGather,
    AllGatherParts,
    AllGatherPartsInto,
    AllToAll,
    AllToAllParts,
    Reduce,
    AllReduce,
    Scan,
    ExclusiveScan,
    StartBarrier,
    StartAllReduce,
    InTurn,
    Split,
    Allocate,
    AllocateShared,
    Create,
    Dynamic,
    SetCounters,
    Fence,
    /// A fence that opens no epoch.
    LastFence,
    ToActive,
    ToPassive,
    MakeHeap,
    GrowHeap,
    HeapAllocate,
    HeapReallocate,
    HeapDeallocate,
    Free,
    Messenger,
    Register,
    Quiesce,
    Exit,
}

impl Call {
    /// As the function is spelt that makes it.
    pub(crate) fn name(self) -> &'static str {
        static NAMES: LazyLock<Vec<String>> = LazyLock::new(|| {
            let name = |call| {
                format!("{call:?}").chars().fold(String::new(), |name, letter| {
                    let gap = if letter.is_uppercase() && !name.is_empty() { "_" } else { "" };
                    format!("{name}{gap}{}", letter.to_ascii_lowercase())
                })
            };
            (0..).map_while(Call::from_integer).map(name).collect()
        });
        match self {
            Self::LastFence => "fence",
            Self::ToActive => "into_active",
            Self::ToPassive => "into_passive",
            Self::Exit => "leave",
            _ => &NAMES[self as usize],
        }
    }
}
