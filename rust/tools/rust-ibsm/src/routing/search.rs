// SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB

//! The best routes that a bounded search finds, afresh or from those in service.

use super::{
    balance::{self, Routing},
    bound,
    graph::Graph,
    refine::{Budget, Refinement},
    roots,
    up_down::Ranking,
};
use crate::settings::Engine;

/// How the load of the routes in service may compare with that of fresh ones.
#[derive(Clone, Copy)]
pub struct Tolerance {
    /// A load up to this needs no comparison.
    pub accepted: u64,
    /// How much higher it may be.
    pub percent: u64,
}

pub struct Outcome {
    pub ranking: Ranking,
    pub routing: Routing,
}

pub struct Search<'a> {
    graph: &'a Graph,
    engine: Engine,
    /// Empty if it is to choose.
    given_roots: &'a [usize],
    bound: u64,
}

impl<'a> Search<'a> {
    pub fn new(graph: &'a Graph, engine: Engine, given_roots: &'a [usize]) -> Self {
        Self {
            graph,
            engine,
            given_roots,
            bound: bound::lower(graph),
        }
    }

    fn rankings(&self) -> Vec<Ranking> {
        match (self.engine, self.given_roots) {
            // Only multicast needs one.
            (Engine::MinHop, _) => roots::candidates(self.graph).take(1).collect(),
            (Engine::UpDown, []) => roots::shortlist(self.graph, self.bound),
            (Engine::UpDown, given) => vec![Ranking::below(self.graph, given)],
        }
    }

    fn rule<'b>(&self, ranking: &'b Ranking) -> Option<&'b Ranking> {
        (self.engine == Engine::UpDown).then_some(ranking)
    }

    fn balance(&self, ranking: Ranking, earlier: &[&[u8]]) -> Outcome {
        let routing = balance::route(self.graph, self.rule(&ranking), earlier);
        Outcome { ranking, routing }
    }

    fn refine(&self, outcome: &mut Outcome, fixed: &[&[u8]], goal: u64, budget: &mut Budget) {
        let refinement = Refinement {
            graph: self.graph,
            ranking: self.rule(&outcome.ranking),
            bound: self.bound,
            fixed,
        };
        refinement.run(&mut outcome.routing, goal, budget);
    }

    /// `None` if there is no switch. Only a small subnet has the budget for a second ranking.
    pub fn afresh(&self) -> Option<Outcome> {
        let (mut budget, mut best) = (Budget::of(self.graph), None::<Outcome>);
        for ranking in self.rankings() {
            if let Some(best) = &best {
                budget.spend(self.graph.lids * self.graph.edges.len());
                if budget.is_spent() || best.routing.worst() <= self.bound {
                    break;
                }
            }
            let mut outcome = self.balance(ranking, &[]);
            self.refine(&mut outcome, &[], self.bound, &mut budget);
            if (best.as_ref()).is_none_or(|it| outcome.routing.worst() < it.routing.worst()) {
                best = Some(outcome);
            }
        }
        best
    }

    /// The ranking that allows the most of the routes that it finds in service.
    pub fn ranking_for(&self, earlier: &[&[u8]], last: Option<Ranking>) -> Option<Ranking> {
        let rankings = last.into_iter().chain(self.rankings()).rev();
        rankings.max_by_key(|it| balance::allowed(self.graph, it, earlier))
    }

    /// Moves as few routes as it takes to come within the tolerance.
    pub fn amend(&self, ranking: Ranking, earlier: &[&[u8]], tolerance: Tolerance) -> Outcome {
        let is_within = |it: &Outcome, load: u64| {
            // Short of the bound, two searches differ by about this much by chance.
            let percent = tolerance.percent.max(u64::from(load > self.bound));
            it.routing.worst() <= load + load * percent / 100
        };
        let mut kept = self.balance(ranking, earlier);
        let mut budget = Budget::of(self.graph);
        budget.0 /= 2;
        self.refine(
            &mut kept,
            earlier,
            self.bound.max(tolerance.accepted),
            &mut budget,
        );
        if kept.routing.worst() <= tolerance.accepted || is_within(&kept, self.bound) {
            return kept;
        }
        let Some(fresh) = self
            .afresh()
            .filter(|it| !is_within(&kept, it.routing.worst()))
        else {
            return kept;
        };
        let goal = fresh.routing.worst();
        self.refine(&mut kept, &[], goal, &mut Budget::of(self.graph));
        match is_within(&kept, goal) {
            true => kept,
            false => fresh,
        }
    }
}
