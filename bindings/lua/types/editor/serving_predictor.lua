---@meta serving.predictor
-- Predicting how long a group takes.

---@class serving.Predictor
---@field models string[]
---@field state table a plain value, which can be sent to any worker
---@field time fun(self: serving.Predictor, group: serving.Group): number Seconds.
---@field save fun(self: serving.Predictor, path: string, options: { keep: boolean? }?)

---@class serving.FitOptions
---@field steps? integer of Adam; 20,000
---@field seed? integer
---@field progress? fun(step: integer, loss: number) called now and then

---@class serving.FitErrors
---@field mape_mlp number the mean relative error on the rows held out
---@field mape_linear number the same, of a linear baseline

---@class serving.predictor
---@field fit fun(profile: serving.Profile, options?: serving.FitOptions): serving.Predictor, serving.FitErrors
---@field load fun(path: string, models?: string[]): serving.Predictor Raises `mismatch` if it is not for those models.
---@field new fun(state: table, models?: string[]): serving.Predictor From the `state` of another.
local predictor = {}

return predictor
