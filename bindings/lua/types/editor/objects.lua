---@meta _
-- The objects that `coord` opens. Rows, columns, counters, slots and ranks count from 0.

---@class coord.Object
---@field destroy fun(self: coord.Object, options?: coord.Options) Frees it, for everyone.

---@class coord.BarrierWaitOptions: coord.Options
---@field once? boolean it stays open once it has been passed

---@class coord.BarrierOptions: coord.BarrierWaitOptions
---@field members? coord.Selector by default the caller's group
---@field parties? integer the number of callers, whoever they are, in place of `members`

---@class coord.Barrier: coord.Object
---@field wait fun(self: coord.Barrier, options?: coord.BarrierWaitOptions): integer The generation.
---@field leave fun(self: coord.Barrier, options?: coord.Options)

---@alias coord.Indices integer | integer[]

---@class coord.FlagsOptions: coord.Options
---@field rows? integer
---@field cols? integer
---@field init? boolean

---@class coord.FlagWaitOptions: coord.WaitOptions
---@field any? boolean wait for any one of the flags, and not for all
---@field value? boolean false: until they are clear

---@class coord.Flags: coord.Object
---@field set fun(self: coord.Flags, rows: coord.Indices, cols: coord.Indices, options?: coord.Options)
---@field clear fun(self: coord.Flags, rows: coord.Indices, cols: coord.Indices, options?: coord.Options)
---@field get fun(self: coord.Flags, rows: coord.Indices, cols: coord.Indices, options?: coord.Options): boolean Whether all are set.
---@field wait fun(self: coord.Flags, rows: coord.Indices, cols: coord.Indices, options?: coord.FlagWaitOptions): integer?, integer?
---@field take fun(self: coord.Flags, rows: coord.Indices, cols: coord.Indices, options?: coord.FlagWaitOptions): integer?, integer? Waits, then clears, as one step.

---@class coord.CountersOptions: coord.Options
---@field size? integer

---@class coord.Counters: coord.Object
---@field add fun(self: coord.Counters, index: integer, delta?: integer, options?: coord.Options): integer The new value.
---@field set fun(self: coord.Counters, index: integer, value: integer, options?: coord.Options)
---@field get fun(self: coord.Counters, index: integer, options?: coord.Options): integer
---@field min fun(self: coord.Counters, options?: coord.Options): integer
---@field wait_min fun(self: coord.Counters, value: integer, options?: coord.WaitOptions): integer

---@class coord.BufferOptions: coord.Options
---@field slots? integer

---@class coord.BufferPutOptions: coord.Options
---@field version? integer

---@class coord.BufferGetOptions: coord.WaitOptions
---@field after? integer wait for a version above this
---@field into? coord.Tensors fill these

---@class coord.Buffer: coord.Object
---@field put fun(self: coord.Buffer, slot: integer, value: any, options?: coord.BufferPutOptions): integer The version.
---@field get fun(self: coord.Buffer, slot: integer, options?: coord.BufferGetOptions): any, integer The value, and its version.

---@class coord.QueueOptions: coord.Options
---@field capacity? integer

---@class coord.Queue: coord.Object
---@field put fun(self: coord.Queue, value: any, options?: coord.WaitOptions)
---@field get fun(self: coord.Queue, options?: coord.WaitOptions): any Delivers at most once.
---@field lease fun(self: coord.Queue, options?: coord.WaitOptions): any, integer An item, and a ticket for `ack` or `release`.
---@field ack fun(self: coord.Queue, ticket: integer, options?: coord.Options)
---@field release fun(self: coord.Queue, ticket: integer, options?: coord.Options) Returns it to the front.
---@field size fun(self: coord.Queue, options?: coord.Options): integer
---@field close fun(self: coord.Queue, options?: coord.Options)

---@class coord.KeyOptions: coord.Options
---@field replace? boolean false: raise `exists` if it is there
---@field ephemeral? boolean it ends with this worker
---@field ttl? number seconds that it lasts
---@field durable? boolean it outlasts a restart of the run

---@class coord.Cancellable
---@field cancel fun(self: coord.Cancellable)

---@class coord.Store
---@field put fun(self: coord.Store, key: string, value: any, options?: coord.KeyOptions)
---@field get fun(self: coord.Store, key: string, options?: coord.Options): any
---@field wait fun(self: coord.Store, key: string, options?: coord.WaitOptions): any
---@field add fun(self: coord.Store, key: string, delta?: number, options?: coord.Options): number The new value.
---@field cas fun(self: coord.Store, key: string, expected: any, new: any, options?: coord.Options): boolean
---@field delete fun(self: coord.Store, key: string, options?: coord.Options): boolean Whether it was there.
---@field list fun(self: coord.Store, prefix?: string, options?: coord.Options): table<string, any> That key and those below it.
---@field watch fun(self: coord.Store, prefix: string, callback: fun(key: string, value: any)): coord.Cancellable

---@class coord.GossipOptions: coord.Options
---@field mode? "gala" | "sync" | "push_sum"
---@field staleness? number

---@class coord.Gossip: coord.Object
---@field mix fun(self: coord.Gossip, tensors: coord.Tensors, options?: coord.Options): boolean In place; whether it merged.
---@field round fun(self: coord.Gossip, options?: coord.Options): integer The round that its next merge is for.
---@field leave fun(self: coord.Gossip, options?: coord.Options)

---@class coord.TeamOptions: coord.Options
---@field elastic? boolean it works in steps, and goes on when a member is lost
---@field min_size? integer the fewest members of a step (1)
---@field step_timeout? number seconds for which a member may keep the rest waiting (600)

---@class coord.BeginOptions: coord.Options
---@field step? integer that of the checkpoint from which a new team starts

---In an elastic team, a call that moves tensors returns whether its step is still intact.
---@class coord.Team: coord.Object
---@field rank integer
---@field size integer
---@field members string[] of an elastic team's step, by rank
---@field behind integer[] the ranks that did not hold the committed state when the step began
---@field epoch integer it changes when the members do, and after a failed step
---@field begin fun(self: coord.Team, state?: coord.Tensors, options?: coord.BeginOptions): integer The steps committed so far.
---@field commit fun(self: coord.Team, vote?: boolean, options?: coord.Options): boolean The same for all who go on.
---@field healed fun(self: coord.Team, options?: coord.Options) This member has filled its own state.
---@field attend fun(self: coord.Team, options?: coord.Options) This member waits outside coord; returns when the step ends.
---@field allreduce fun(self: coord.Team, tensors: coord.Tensors, op?: "sum"|"mean"|"min"|"max", options?: coord.Options): boolean? In place.
---@field broadcast fun(self: coord.Team, tensors: coord.Tensors, root?: integer, options?: coord.Options): boolean?
---@field allgather fun(self: coord.Team, tensors: coord.Tensors, options?: coord.Options): any[] A list by rank.
---@field send fun(self: coord.Team, rank: integer, tensors: coord.Tensors, options?: coord.Options): boolean?
---@field recv fun(self: coord.Team, rank: integer, tensors: coord.Tensors, options?: coord.Options): boolean?
---@field leave fun(self: coord.Team, options?: coord.Options)

---@class coord.ParamsOptions: coord.Options
---@field servers? coord.Selector
---@field clients? coord.Selector the workers whose clocks `staleness` compares
---@field width? integer elements in a row
---@field ragged? boolean each key has a length of its own
---@field dtype? coord.Dtype
---@field staleness? number

---@class coord.RowOptions: coord.Options
---@field priority? integer the highest goes first
---@field lengths? coord.Tensor for a push to a ragged table
---@field into? coord.Tensor

---@class coord.UpdateOptions: coord.Options
---@field update? "add"|"assign"|"sgd"|"adam"|fun(keys: coord.Tensor, stored: coord.Tensor, pushed: coord.Tensor, lengths?: coord.Tensor): coord.Tensor?
---@field lr? number
---@field beta1? number
---@field beta2? number
---@field eps? number
---@field fresh? boolean a replacement that has loaded nothing starts from zeros

---@class coord.Params: coord.Object
---@field push fun(self: coord.Params, keys: coord.Tensor, values: coord.Tensor, options?: coord.RowOptions)
---@field pull fun(self: coord.Params, keys: coord.Tensor, options?: coord.RowOptions): coord.Tensor, coord.Tensor?
---@field pushpull fun(self: coord.Params, keys: coord.Tensor, values: coord.Tensor, options?: coord.RowOptions): coord.Tensor, coord.Tensor?
---@field clock fun(self: coord.Params, options?: coord.Options): integer Ends this client's step.
---@field leave fun(self: coord.Params, options?: coord.Options)
---@field serve fun(self: coord.Params, options?: coord.UpdateOptions) On a server.
---@field save fun(self: coord.Params, path: string, options?: coord.Options): integer How many keys.
---@field load fun(self: coord.Params, path: string, options?: coord.Options): integer How many keys.
