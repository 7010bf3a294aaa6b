//! Which server a resource belongs to. URIs are never rewritten, since they also stand in text.

use std::cmp::Reverse;
use std::collections::VecDeque;

use super::catalog::List;
use super::member::Member;
use super::{Gateway, Pending, Unserved};
use crate::gate::Gate;
use crate::wire::{Message, Object};

const LISTS: [List; 2] = [List::Resources, List::Templates];
const MOST_LINKS: usize = 4096;

/// The resources that servers named in their results, which they need not list. The latest comes last.
#[derive(Debug, Default)]
pub(super) struct ResourceLinks(VecDeque<(String, usize)>);

impl ResourceLinks {
    pub(super) fn note(&mut self, index: usize, response: &Message) {
        let names_one = |json: &&str| memchr::memmem::find(json.as_bytes(), b"\"uri\"").is_some();
        let result = Object::lenient(response.raw_result().filter(names_one));
        let messages: Vec<_> =
            result.items("messages").into_iter().map(|json| Object::lenient(Some(json))).collect();
        let in_prompt = messages.iter().filter_map(|message| message.raw("content"));
        for block in
            result.items("content").into_iter().chain(in_prompt).map(|json| Object::lenient(Some(json)))
        {
            if let Some(uri) = block.get("uri").or_else(|| block.object("resource").get("uri")) {
                if self.0.len() == MOST_LINKS {
                    self.0.pop_front();
                }
                self.0.push_back((uri, index));
            }
        }
    }
}

impl Gateway {
    /// The server of each of `uris`, where there is one.
    pub(super) fn owners_of(
        &mut self,
        gate: &mut Gate,
        request: &mut Pending,
        uris: &[String],
    ) -> Result<Vec<Option<usize>>, Unserved> {
        if self.members.iter().any(Member::is_awaited) {
            return Err(Unserved::Later);
        }
        let mut candidates =
            (0..self.members.len()).filter(|index| self.members[*index].offers("/resources"));
        if let (only, None) = (candidates.next(), candidates.next()) {
            return Ok(vec![only; uris.len()]);
        }
        if !self.is_current_on(&LISTS) || uris.iter().any(|uri| self.declared_owner(uri).is_none()) {
            self.refresh(gate, request, &LISTS)?;
        }
        Ok(uris.iter().map(|uri| self.declared_owner(uri).or_else(|| self.likely_owner(uri))).collect())
    }

    fn declared_owner(&self, uri: &str) -> Option<usize> {
        let listed = self.best(|key| (key == uri).then_some(0), &LISTS);
        let linked = || self.links.0.iter().rfind(|(link, _)| link == uri).map(|(_, index)| *index);
        listed.or_else(linked).or_else(|| self.best(|template| fit(template, uri), &[List::Templates]))
    }

    /// The server whose tools mention it, as an app's do, or else whose URIs begin most like it.
    fn likely_owner(&self, uri: &str) -> Option<usize> {
        let quoted = serde_json::json!(uri).to_string();
        let mentions = |member: &Member| {
            member.offers("/resources")
                && member.items(List::Tools).iter().any(|tool| tool.json.contains(&quoted))
        };
        let scheme = uri.find(':')?;
        let shared = |key: &str| key.bytes().zip(uri.bytes()).take_while(|(one, other)| one == other).count();
        let alike = || self.best(|key| Some(shared(key)).filter(|length| *length > scheme), &LISTS);
        self.members.iter().position(mentions).or_else(alike)
    }

    /// The first of the servers whose item has the highest score.
    fn best(&self, score: impl Fn(&str) -> Option<usize>, lists: &[List]) -> Option<usize> {
        let highest = |member: &Member| {
            lists.iter().flat_map(|list| member.items(*list)).filter_map(|item| score(&item.key)).max()
        };
        let scores = self
            .members
            .iter()
            .enumerate()
            .filter_map(|(index, member)| Some((highest(member)?, Reverse(index))));
        scores.max().map(|(_, Reverse(index))| index)
    }
}

/// How much of `uri` a template spells out, if it fits. An expression stands for any text.
fn fit(template: &str, uri: &str) -> Option<usize> {
    let mut pieces = template.split('{');
    let start = pieces.next()?;
    let mut literals: Vec<_> =
        pieces.map(|piece| piece.split_once('}').map_or("", |(_, literal)| literal)).collect();
    let spelled = start.len() + literals.iter().map(|literal| literal.len()).sum::<usize>();
    let middle = uri.strip_prefix(start)?.strip_suffix(literals.pop()?)?;
    literals.into_iter().try_fold(middle, |rest, literal| Some(rest.split_once(literal)?.1))?;
    Some(spelled)
}

#[cfg(test)]
mod tests {
    use super::fit;

    #[test]
    fn a_template_fits_by_its_literal_parts_in_order() {
        assert_eq!(fit("db://{table}/rows/{id}.json", "db://users/rows/7.json"), Some(16));
        assert_eq!(fit("file:///{+path}{?rev}", "file:///a/b?rev=2"), Some(8));
        assert_eq!(fit("db://{table}/rows/{id}", "db://users/columns/7"), None);
        assert_eq!(fit("ab{x}bc", "abc"), None);
    }
}
