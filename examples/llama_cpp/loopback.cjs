// Portkey's gateway listens on every interface and has no host option. This preload binds it to loopback.
const { Server } = require("node:net");

const listen = Server.prototype.listen;
Server.prototype.listen = function (port, ...rest) {
  const callbacks = rest.filter((argument) => typeof argument === "function");
  return listen.call(this, Number(port), "127.0.0.1", ...callbacks);
};
