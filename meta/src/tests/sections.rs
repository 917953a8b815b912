//! Every table has a section of its own in an image.

use crate::state::State;
use crate::store::{Sections, Tree};
use crate::testing::World;

#[test]
fn the_tags_are_1_to_56_and_each_has_a_layout_and_is_loaded() {
    let state = World::after_random_changes(5, 300).state;
    assert!(state.sections().iter().map(|(tag, _)| *tag).eq(1..=56));
    assert!((1..=56).all(|tag| State::section_layout(tag).is_some()));
    let mut sections = Sections::from_iter(
        state.sections().into_iter().map(|(tag, tree)| (tag.into(), tree.clone())),
    );
    assert_eq!(
        State::from_image(state.header(), sections.clone()).unwrap().header(),
        state.header()
    );
    sections.insert(57, Tree::default());
    assert!(State::from_image(state.header(), sections).is_none());
}
