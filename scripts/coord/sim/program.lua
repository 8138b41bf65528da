-- A simulated process that no agent supervises, such as a guest. It runs the function that a module
-- on the disk returns.

---@param order { path: string, module: string } `path` is searched as `package.path` is
---@return integer status
return function(order)
  package.path = order.path
  return require(order.module)(order)
end
