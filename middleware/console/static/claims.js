// Renders the claim tree of a prover-estimator debate.

import { h, renderBadge } from "./dom.js";
import { joinWithDots } from "./format.js";
import { renderPlainText } from "./prose.js";
import { renderProbability } from "./verdict.js";

const RULE_DESCRIPTIONS = { all: "Holds if all of these hold", any: "Holds if any of these holds" };

/**
 * @param {ClaimNode} node
 * @returns {HTMLElement}
 */
function renderClaim(node) {
  const { probability, direction, payoff, ruling, drawn, subclaims } = node;
  const metadata = joinWithDots(
    direction && `The prover says that this is too ${direction > 0 ? "low" : "high"}`,
    drawn != null && `Drawn ${drawn}`,
    payoff != null && `Prover's payoff ${payoff > 0 ? "+" : ""}${Number(payoff.toPrecision(2))}`,
  );
  const judgeBadge =
    ruling != null && renderBadge(`The judge rules it ${ruling}`, ruling ? "success" : "error");
  const selectionLabel = node.chosen && h("span.visually-hidden", "Pursued by the prover.");
  return h(
    node.chosen ? "li.selected" : "li",
    h(
      "div.claim",
      renderProbability(probability),
      h(
        "div",
        renderPlainText(node.claim),
        h("p.meta", selectionLabel, judgeBadge, h("span", metadata)),
      ),
    ),
    subclaims.length > 0 && [
      h("p.note.rule", RULE_DESCRIPTIONS[node.rule]),
      h("ul", subclaims.map(renderClaim)),
    ],
  );
}

/** @param {DebateHistory} debate */
export const renderClaimTree = ({ verdict }) =>
  verdict?.tree &&
  h(
    "section",
    h(
      "header.round",
      h("h2", "Claims"),
      h("span.note", "Each has the estimator's probability. The prover pursued the outlined ones."),
    ),
    h("ul.card.tree", renderClaim(verdict.tree)),
  );
