// Global types for the JSDoc annotations in static/. docs/api.md describes the JSON objects.

// Chat Completions

interface FunctionCall {
  name: string;
  arguments?: string;
  input?: string;
}

interface ToolCall {
  function?: FunctionCall;
  custom?: FunctionCall;
}

interface ContentPart {
  type: string;
  text?: string;
  image_url?: { url: string } | string;
}

interface ChatMessage {
  role: string;
  content?: string | ContentPart[] | null;
  tool_calls?: ToolCall[] | null;
}

interface DebateOverrides {
  agents?: number;
  rounds?: number;
  judge?: boolean;
  source?: string;
  positions?: string[];
}

interface ChatRequest {
  model: string;
  messages: ChatMessage[];
  max_tokens?: number;
  debate?: DebateOverrides;
}

// Transcripts

/** Left, top, right and bottom, as fractions of the image size. */
type BoundingBox = [number, number, number, number];

/** A checked quote, or a checked detection if it has a `claim`. */
interface Quote {
  text: string;
  verified: boolean;
  claim?: string | null;
  box?: BoundingBox | null;
  image?: number;
}

interface ImageDetections {
  width: number;
  height: number;
  detections: { label: string; score: number; box: BoundingBox }[];
}

interface DetectionSet {
  images: ImageDetections[];
}

/** The fields that a turn and a verdict share. */
interface Reply {
  content: string;
  tool_calls?: ToolCall[];
  answer?: string | null;
}

interface TurnKey {
  round: number;
  role: string;
  agent: number;
}

interface TurnDetails {
  human?: boolean;
  review?: boolean;
  /** The index of the cascade stage. */
  stage?: number;
  labels?: Record<string, string>;
  follows?: boolean | null;
  principle?: string;
  about_round?: number;
  confidence?: number | null;
  ratings?: unknown[];
  cut?: boolean;
}

interface Turn extends TurnKey, Reply {
  thinking: string;
  quotes?: Quote[];
  model: string | null;
  prompt_tokens: number;
  completion_tokens: number;
  seconds: number;
  details?: TurnDetails;
}

interface TurnFailure extends TurnKey {
  reason: string;
}

interface Vote {
  answer: string;
  agents: number[];
}

interface Tally {
  round: number;
  /** Null for open-ended replies, and when only one reply could be compared. */
  agreement: number | null;
  votes: Vote[];
  changed: number[];
}

interface ClaimNode {
  claim: string;
  probability: number | null;
  direction: number | null;
  payoff: number | null;
  ruling: boolean | null;
  drawn: boolean | null;
  chosen: boolean;
  rule: "all" | "any";
  subclaims: ClaimNode[];
}

interface ToolReview {
  released: boolean;
  calls: FunctionCall[];
  reasons?: string;
  undecided?: string | null;
}

interface StageRecord {
  protocol: string;
  first_round: number;
  result: "accepted" | "rejected" | "failed" | "abstained";
  /** The error of a failed stage, or else a code. */
  reason?: string | null;
  agreement?: number | null;
  confidence?: number | null;
}

interface Verdict extends Reply {
  /** An agent's index, "judge", a position, or null if undecided. */
  winner?: number | string | null;
  agreement?: number | null;
  /** The calibrated probability that the answer is correct. */
  confidence?: number | null;
  abstained?: boolean;
  stage?: number | null;
  stages?: StageRecord[];
  stopped_early?: boolean;
  undecided?: string | null;
  uncontested?: boolean;
  judged_by?: "human" | "model" | "fallback";
  positions?: string[];
  probabilities?: number[];
  reasons?: string;
  principles?: unknown;
  revisions?: number;
  broken?: string[];
  review?: ToolReview;
  tree?: ClaimNode;
  scene?: DetectionSet | null;
}

interface ReviewRequest {
  question: string;
  positions: string[];
  questions_left: number;
  expires: number;
  scene?: DetectionSet | null;
  hides_images?: boolean;
}

/** The part of a transcript that also exists while the debate is running. */
interface DebateHistory {
  turns: Turn[];
  failures?: TurnFailure[];
  tallies?: Tally[];
  verdict?: Verdict;
  request?: ChatRequest | null;
  docket?: ReviewRequest;
  /** The id of the debate whose early answer this one verifies. */
  verifies?: string | null;
}

/** One choice of a debate. Only the first choice has the statistics. */
interface DebateResult {
  verdict: Verdict;
  tallies?: Tally[];
  turns?: Turn[];
  verifies?: string | null;
  status?: "waiting" | "finished";
  protocol?: string;
  decided_by?: string | null;
  agreement?: number | null;
  degraded?: boolean;
  calls?: number;
  /** The total over all calls, as in a reply's `debate.usage`. */
  usage?: { total_tokens: number };
  cost?: number | null;
  seconds?: number;
}

type DebateChoice = DebateHistory & DebateResult;

type Transcript = DebateChoice & {
  id: string;
  endpoint: string;
  created: number;
  shadow: boolean;
  other_choices?: DebateChoice[];
};

/** An item of GET /v1/reviews. */
interface ReviewRow extends ReviewRequest {
  id: string;
  endpoint: string;
  created: number;
}

// The console's API

interface Endpoint {
  name: string;
  protocol: string;
  models: string[];
  needs_model: boolean;
  overridable: string[];
  agents: number;
  rounds: number;
  judge: boolean;
  max_agents: number;
  max_rounds: number;
  stops_on_agreement: boolean;
  human_judge: boolean;
  shadow: boolean;
  transcripts: boolean;
  single_call: boolean;
}

interface Session {
  name: string | null;
  is_reviewer: boolean;
  may_judge: boolean;
  endpoints: Endpoint[];
}

interface DebateRow {
  id: string;
  endpoint: string;
  protocol: string;
  created: number;
  question: string;
  answer: string;
  agreement: number | null;
  tokens: number | null;
  degraded: boolean;
  shadow: boolean;
  verifies: string | null;
  stage: number | null;
  abstained: boolean;
  undecided: boolean;
  disagreed: boolean;
  /** The label's answer. */
  marked: string | null;
}

interface LabelRow {
  id: string;
  endpoint: string;
  question: string;
  answer: string;
  /** Unix time of the last edit. */
  marked: number;
}

interface PlaygroundResult extends DebateResult {
  id: string;
  rounds: number;
  has_transcript: boolean;
}

type PlaygroundProgressEvent =
  | { kind: "started"; data: { id: string } }
  | { kind: "turns"; data: Turn }
  | { kind: "failures"; data: TurnFailure }
  | { kind: "tallies"; data: Tally };

type PlaygroundEvent =
  | PlaygroundProgressEvent
  | { kind: "finished"; data: PlaygroundResult }
  | { kind: "error"; data: { message: string } };

type MarkdownNode =
  | string
  | { tag: string; children: MarkdownNode[]; href?: string; start?: number; language?: string };

// Rendering

/** A child of an element. Arrays are flattened, and falsy values other than 0 are skipped. */
type Child = Node | string | number | false | null | undefined | Child[];

type Attributes = Record<string, unknown>;

/** The element type for a selector such as "input.wide". */
type SelectorElement<Selector extends string> = Selector extends `${infer Tag}.${string}`
  ? SelectorElement<Tag>
  : Selector extends keyof HTMLElementTagNameMap
    ? HTMLElementTagNameMap[Selector]
    : HTMLElement;

type StatusVariant = "neutral" | "accent" | "success" | "warning" | "error";

/** A turn whose model call is in progress. */
interface PendingTurn extends TurnKey {
  pending: true;
}

type TurnEntry = Turn | TurnFailure | PendingTurn;

interface ColoredVote extends Vote {
  color: number;
}

interface AgentVote extends ColoredVote {
  changed: boolean;
  previousAnswer?: string;
}

interface TurnCardOptions {
  agentVote?: AgentVote;
  isReturned: boolean;
  positions?: string[];
  blind: boolean;
}

interface AnnotatedTally extends Tally {
  votes: ColoredVote[];
  votesByAgent: Map<number, AgentVote>;
}
