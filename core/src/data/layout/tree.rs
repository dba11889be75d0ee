//! Layouts inside layouts. What is repeated is stored once, with a count, so a tree is as large as
//! its description and not as its data. Nothing here recurses, so it may have any depth.

use std::sync::Arc;

use super::run::{Run, RunList, offset_of_copy, overflow, span_of_copies};
use crate::Result;

/// A list of runs or children up to this long is written out: that is quicker to walk.
const INLINED_MAX: usize = 32;

/// Either a leaf, which has runs, or a branch, which has children and is never a single block.
#[derive(Default)]
pub(super) struct Node {
    /// Its total and its span cover the children too.
    pub list: RunList,
    pub children: Vec<Child>,
    /// The largest size that divides every block's; 0 if there is no block.
    pub granule_bytes: usize,
}

/// `count` copies of a node, the first at `offset` and each `stride` past the one before.
pub(super) struct Child {
    pub node: Arc<Node>,
    pub offset: isize,
    pub count: usize,
    pub stride: isize,
    /// The total of the children before it.
    pub bytes_before: usize,
}

impl Node {
    /// `copies` of this node, `stride` apart, if they make one run.
    #[inline]
    pub fn as_one_run(&self, copies: usize, stride: isize) -> Option<Run> {
        match self.list.runs[..] {
            [run] => run.repeated(copies, stride),
            _ => None,
        }
    }

    /// Which child of a branch holds the byte with this number.
    pub fn child_with(&self, byte: usize) -> usize {
        self.children.partition_point(|child| child.bytes_before <= byte) - 1
    }

    fn leaf(mut list: RunList) -> Arc<Self> {
        // A short list's slack is not worth a call to the allocator.
        list.runs.shrink_to(4);
        let granule_bytes = list.runs.iter().map(|run| run.bytes).fold(0, greatest_common_divisor);
        Arc::new(Self { list, children: Vec::new(), granule_bytes })
    }

    fn adopt(
        &mut self,
        node: &Arc<Self>,
        offset: isize,
        count: usize,
        stride: isize,
    ) -> Result<()> {
        let span = span_of_copies(node.list.span.clone(), count, stride)
            .map(|span| span.start.wrapping_add(offset)..span.end.wrapping_add(offset));
        let bytes_before = self.list.bytes;
        self.list.measure(span, node.list.bytes.checked_mul(count)).ok_or_else(overflow)?;
        self.granule_bytes = greatest_common_divisor(self.granule_bytes, node.granule_bytes);
        self.children.push(Child { node: node.clone(), offset, count, stride, bytes_before });
        Ok(())
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        while let Some(child) = self.children.pop() {
            if let Some(mut orphan) = Arc::into_inner(child.node) {
                self.children.append(&mut orphan.children);
            }
        }
    }
}

/// Makes a node of parts. Its caller checks that the offsets of each part's bytes fit an `isize`.
#[derive(Default)]
pub(super) struct Builder {
    branch: Node,
    /// What follows the branch's last child.
    pub last_runs: RunList,
}

impl Builder {
    /// Appends `count` copies of a node, the first at `offset`.
    pub fn push(
        &mut self,
        node: &Arc<Node>,
        offset: isize,
        count: usize,
        stride: isize,
    ) -> Result<()> {
        let (runs, children) = (&node.list.runs, &node.children);
        if count == 0 || node.list.bytes == 0 {
            return Ok(());
        }
        if let Some(run) = node.as_one_run(count, stride) {
            return self.last_runs.push(run.moved(offset));
        }
        let is_flat = children.is_empty() && self.branch.children.is_empty();
        if is_flat
            && runs.len().saturating_mul(count)
                <= INLINED_MAX.saturating_sub(self.last_runs.runs.len())
        {
            let mut starts = (0..count).map(|copy| offset_of_copy(offset, copy, stride));
            return starts.try_for_each(|at| {
                runs.iter().try_for_each(|run| self.last_runs.push(run.moved(at)))
            });
        }
        self.close_tail()?;
        let room = INLINED_MAX.saturating_sub(self.branch.children.len()).max(1);
        if count > 1 || !(1..=room).contains(&children.len()) {
            return self.branch.adopt(node, offset, count, stride);
        }
        children.iter().try_for_each(|child| {
            self.branch.adopt(
                &child.node,
                offset.wrapping_add(child.offset),
                child.count,
                child.stride,
            )
        })
    }

    /// Appends the first `bytes` bytes of as many copies of a node as that takes.
    pub fn push_prefix(
        &mut self,
        mut node: &Arc<Node>,
        mut stride: isize,
        mut bytes: usize,
    ) -> Result<()> {
        let mut offset = 0;
        loop {
            let copies = bytes / node.list.bytes;
            self.push(node, offset, copies, stride)?;
            (offset, bytes) = (offset_of_copy(offset, copies, stride), bytes % node.list.bytes);
            if node.children.is_empty() {
                break;
            }
            let (whole, rest) = node.children.split_at(node.child_with(bytes));
            for child in whole {
                self.push(
                    &child.node,
                    offset.wrapping_add(child.offset),
                    child.count,
                    child.stride,
                )?;
            }
            (offset, bytes) = (offset.wrapping_add(rest[0].offset), bytes - rest[0].bytes_before);
            (node, stride) = (&rest[0].node, rest[0].stride);
        }
        for run in node.list.runs.iter().map(|run| run.moved(offset)) {
            let count = run.count.min(bytes / run.bytes);
            self.last_runs.push(Run { count, ..run })?;
            bytes -= count * run.bytes;
            if count < run.count {
                return self
                    .last_runs
                    .push(Run::block(offset_of_copy(run.offset, count, run.stride), bytes));
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Arc<Node>> {
        if self.branch.children.is_empty() {
            return Ok(Node::leaf(self.last_runs));
        }
        self.close_tail()?;
        self.branch.children.shrink_to_fit();
        Ok(Arc::new(self.branch))
    }

    fn close_tail(&mut self) -> Result<()> {
        match std::mem::take(&mut self.last_runs) {
            RunList { bytes: 0, .. } => Ok(()),
            last_runs => self.branch.adopt(&Node::leaf(last_runs), 0, 1, 0),
        }
    }
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
