//! The meetings by which members share outcomes, so that a step fails on all of them or on none.

use super::link::Link;
use super::meeting::{Rule, Terms, take_part};
use crate::Result;
use crate::job::agreement::{encode, settle};

impl Link<'_> {
    /// Every member's bytes in rank order, as parts of `known`.
    pub(crate) async fn all_gather<'k>(
        self,
        ours: &[u8],
        known: &'k mut Vec<u8>,
    ) -> Result<Vec<&'k [u8]>> {
        *known = postcard::to_stdvec(ours).expect("bytes serialise");
        self.meet_on_no_terms(Rule::Gather { has_lengths: true }, known).await?;
        let (mut rest, mut parts) = (&known[..], vec![&[][..]; self.control.members.peers.len()]);
        self.control.placement().for_each_heard(|_, member| parts[member] = take_part(&mut rest));
        Ok(parts)
    }

    /// For a step that has no arguments, where only another step of the same call could differ.
    pub(crate) async fn meet_on_no_terms(self, rule: Rule<'_>, cargo: &mut Vec<u8>) -> Result<()> {
        let is_agreed = self.meet(Terms::default(), rule, cargo).await?;
        if is_agreed { Ok(()) } else { Err(self.control.mismatch(self.call)) }
    }

    /// This member's value or, on every member alike, the first one's error.
    pub(crate) async fn confirm<T>(self, ours: Result<T>) -> Result<T> {
        let terms = Terms { is_disputed: ours.is_err().into(), ..Terms::default() };
        if self.meet(terms, Rule::NONE, &mut Vec::new()).await? {
            return ours;
        }
        self.settle(ours).await
    }

    /// The same, once all know of a dispute. It takes bytes for every member.
    pub(crate) async fn settle<T>(self, ours: Result<T>) -> Result<T> {
        let (ours, known) = (ours.map(|value| (value, ())), &mut Vec::new());
        let told = encode(&ours);
        let everyones = self.all_gather(&told, known).await?;
        settle(ours, &told, &everyones).map(|(value, _)| value)
    }
}
